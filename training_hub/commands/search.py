"""`training-hub search`: records by a symptom in plain words."""

import argparse
import json

from training_hub.knowledge.diagnose import as_match, describe
from training_hub.knowledge.repository import merged_records, visible_repositories, warn_of_broken_records
from training_hub.knowledge.search import search
from training_hub.knowledge.text import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("words", nargs="+", metavar="WORDS", help="as in: my GRPO run hangs")
    parser.add_argument("--json", action="store_true", help="print the results as JSON, best first")


def run(args: argparse.Namespace) -> int:
    repositories = visible_repositories()
    warn_of_broken_records(repositories)
    records = (record for _, record in merged_records(repositories))
    found = list(map(as_match, search(records, " ".join(args.words))))
    if args.json:
        print(json.dumps({"results": [match._asdict() for match in found]}, indent=2))
    else:
        print(printable("\n\n".join(map(describe, found))) or "no record has any of these words")
    return 0
