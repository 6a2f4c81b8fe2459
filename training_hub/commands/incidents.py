"""`training-hub incidents`: the knowledge base of the repository that the user is in."""

import argparse
import json
import math
import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import get_args

from packaging.utils import canonicalize_name

from training_hub.errors import ArgumentError, TrainingHubError
from training_hub.knowledge.environments import check_environment
from training_hub.knowledge.ledger import Ledger
from training_hub.knowledge.lint import lint
from training_hub.knowledge.pages import summary
from training_hub.knowledge.prove import SAMPLE, TIMEOUT, changed_and_sampled, prove_all, run_regressions
from training_hub.knowledge.records import DEFAULT_ENVIRONMENT, Kind, Record
from training_hub.knowledge.render import render
from training_hub.knowledge.repository import (
    Repository,
    find_root,
    merged_records,
    visible_repositories,
    warn_of_broken_records,
)
from training_hub.knowledge.scaffold import new_incident
from training_hub.knowledge.text import printable

_OUTPUT_LINES = 80


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    def action(name: str, handler: Callable[[argparse.Namespace], int], purpose: str) -> argparse.ArgumentParser:
        sub = actions.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        sub.set_defaults(action=handler)
        sub.add_argument("--root", type=Path, metavar="DIR", help="the repository; by default, the one you are in")
        return sub

    action("init", _init, "set up incidents/, its tests and its workflows in a repository")

    sub = action("new", _new, "start a record and its test")
    sub.add_argument("slug", metavar="SLUG")
    sub.add_argument("--title")
    sub.add_argument("--kind", choices=get_args(Kind), default="crash")
    sub.add_argument("--affects", action="append", default=[], metavar="REQUIREMENT", help="as in 'trl>=0.16'")
    sub.add_argument("--signature", action="append", default=[], metavar="TEXT", help="text that such a log holds")
    sub.add_argument("--source", action="append", default=[], metavar="URL")

    action("list", _list, "list the records and their evidence").add_argument("--json", action="store_true")
    sub = action("lint", _lint, "check records, shims, tests, proofs and docs against each other")
    sub.add_argument("--json", action="store_true")
    action("render", _render, "refresh the generated sections of AGENTS.md")

    sub = action("site", _site, "build a site of the records, with search, filters and a box for pasting a log")
    sub.add_argument("--output", type=Path, default="incidents-site", metavar="DIR", help="default: %(default)s")

    sub = action("prove", _prove, "run each record's test with and without its fix, and write the ledger")
    sub.add_argument("slugs", nargs="*", metavar="SLUG", help="by default, every record that can be proved")
    sub.add_argument("--environment", action="append", metavar="NAME", help="only its records; may be repeated")
    sub.add_argument("--on", metavar="NAME", help="run them in this environment instead, for the compatibility table")
    subset = sub.add_mutually_exclusive_group()
    subset.add_argument("--stale", action="store_true", help="only those without a current proof")
    subset.add_argument("--changed", action="store_true", help=f"those that changed, and {SAMPLE} picked by the commit")
    sub.add_argument("--base", metavar="COMMIT", help="what --changed compares with")
    sub.add_argument("--timeout", type=_seconds, default=TIMEOUT, metavar="S", help="for each run of a test")
    sub.add_argument("--jobs", type=_count, default=1, metavar="N", help="how many proofs run at once")
    sub.add_argument("--within", type=_seconds, metavar="S", help="start no more proofs after this time")
    sub.add_argument("--fresh", action="store_true", help="import the libraries anew for each run, which is slow")

    sub = action("test", _test, "run an environment's regression tests in one process; a skip fails")
    sub.add_argument("environment", nargs="?", default=DEFAULT_ENVIRONMENT, metavar="ENVIRONMENT")
    sub.add_argument("--timeout", type=_seconds, default=4 * TIMEOUT, metavar="S", help="for the whole run")
    sub.add_argument("--within", type=_seconds, metavar="S", help="start no more tests after this time; changed first")


def run(args: argparse.Namespace) -> int:
    if args.root and not args.root.is_dir():
        raise ArgumentError(f"--root {args.root} is not a folder")
    return int(args.action(args))


def _seconds(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError("must be a positive number of seconds")
    return float(text)


def _count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def _root(args: argparse.Namespace) -> Path:
    """Without records yet, it is the top of the git repository, or else the working directory."""
    if root := args.root or find_root(Path.cwd()):
        return Path(root).resolve()
    return Path((Repository(Path.cwd()).git("rev-parse", "--show-toplevel") or ".").strip()).resolve()


def _repository(args: argparse.Namespace) -> Repository:
    repository = Repository(_root(args))
    if not repository.folder.is_dir():
        raise ArgumentError(f"{repository.root} has no incidents/ folder; `training-hub incidents init` sets one up")
    return repository


def _readable_repository(args: argparse.Namespace) -> Repository:
    """For work on every record, which must not pass by leaving one out."""
    repository = _repository(args)
    if repository.problems:
        raise TrainingHubError("\n".join(problem.describe(repository.root) for problem in repository.problems))
    return repository


def _wrote(paths: Iterable[Path]) -> int:
    print("\n".join(f"wrote {path}" for path in paths) or "nothing to write")
    return 0


def _init(args: argparse.Namespace) -> int:
    from training_hub.learn.init import init_repository

    return _wrote(init_repository(_root(args)))


def _new(args: argparse.Namespace) -> int:
    affects: dict[str, str] = {}
    for text in args.affects:
        name, wanted = re.findall(r"^\s*([\w.-]*)\s*(.*)", text, re.DOTALL)[0]
        name = canonicalize_name(name)
        affects[name] = ",".join(filter(None, [affects.get(name), wanted]))
    details = {"title": args.title, "kind": args.kind, "signatures": args.signature, "sources": args.source}
    return _wrote(new_incident(_root(args), args.slug, affects=affects, **details))


def _render(args: argparse.Namespace) -> int:
    return _wrote(render(_repository(args)))


def _site(args: argparse.Namespace) -> int:
    from training_hub.knowledge.site.build import build_site

    build_site(_readable_repository(args), args.output)
    print(f"wrote {args.output}\nTo see it: python -m http.server -b 127.0.0.1 -d {shlex.quote(str(args.output))}")
    return 0


def _list(args: argparse.Namespace) -> int:
    repositories = [_repository(args)] if args.root else visible_repositories()
    warn_of_broken_records(repositories)
    ledgers = {repository: Ledger(repository) for repository in repositories}
    rows = [summary(ledgers[repository], record) for repository, record in merged_records(repositories)]
    if args.json:
        print(json.dumps(rows, indent=2, sort_keys=True))
        return 0
    width = max((len(row["slug"]) for row in rows), default=0)
    for row in rows:
        status = "" if row["status"] == "active" else f" ({row['status']})"
        print(printable(f"{row['slug']:<{width}}  {row['evidence']:<10}  {row['title']}{status}"))
    return 0


def _lint(args: argparse.Namespace) -> int:
    repository = _repository(args)
    problems = lint(repository)
    if args.json:
        rows = [{"file": str(each.path), "line": each.line, "message": each.message} for each in problems]
        print(json.dumps({"records": len(repository.records), "problems": rows}, indent=2))
    else:
        for problem in problems:
            print(printable(problem.describe(repository.root)))
        print(f"Records: {len(repository.records)}. Problems: {len(problems)}.")
    return int(bool(problems))


def _chosen(repository: Repository, args: argparse.Namespace) -> list[Record]:
    if args.slugs and (args.changed or args.environment):
        raise ArgumentError("name records, or choose them with --changed or --environment, not both")
    if args.base and not args.changed:
        raise ArgumentError("--base only applies to --changed")
    # Another environment can take minutes and gigabytes to build, so these two use one only when it is named.
    environments = args.environment or ([DEFAULT_ENVIRONMENT] if args.changed or args.on else [])
    for name in filter(None, [*environments, args.on]):
        check_environment(repository.root, name)
    records = [repository.record(slug) for slug in args.slugs] or [
        record
        for record in repository.records.values()
        if record.provable and (not environments or record.environment in environments)
        # The table says where our fixes work, and such a record's fix is a release.
        if not (args.on and record.fails_in)
    ]
    if args.stale:
        ledger = Ledger(repository)
        return [record for record in records if not ledger.is_current(record, args.on or record.environment)]
    return changed_and_sampled(repository, records, args.base) if args.changed else records


def _prove(args: argparse.Namespace) -> int:
    repository = _repository(args) if args.slugs else _readable_repository(args)
    records, failed = _chosen(repository, args), []
    counts: Counter[str] = Counter()
    options = {"timeout": args.timeout, "jobs": args.jobs, "within": args.within, "fresh": args.fresh}
    for proof in prove_all(repository, records, args.on, **options):
        counts[proof.outcome] += 1
        reason = f": {proof.reason}" if proof.reason else ""
        output = proof.output.splitlines()[-_OUTPUT_LINES:]
        headline = f"{proof.outcome:<10} {proof.slug} [{proof.environment}]{reason}"
        print(printable("\n    ".join([headline, *output])), flush=True)
        if not proof.ok:
            failed.append(proof.slug)
    counts["left for lack of time"] = len(records) - counts.total()
    print(", ".join(f"{count} {word}" for word, count in counts.most_common() if count) or "nothing to prove")
    print(f"Records: {len(records)}. Without a proof: {', '.join(failed) or 'none'}.")
    return int(bool(failed))


def _test(args: argparse.Namespace) -> int:
    repository = _readable_repository(args)
    check_environment(repository.root, args.environment)
    result = run_regressions(repository, args.environment, args.timeout, args.within)
    if result is None:
        print(f"no record has a test in the {args.environment} environment")
        return 0
    if complaint := result.complaint():
        print(printable(result.output))
        raise TrainingHubError(f"regression tests in the {args.environment} environment: {complaint}")
    left = f"; {result.left} were left for lack of time" if result.left else ""
    print(f"{result.passed} regression tests passed in the {args.environment} environment{left}")
    return 0
