"""The `training-hub` command. A subcommand's module is imported only when it runs, so that `--help` is instant."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from training_hub.errors import ArgumentError, TrainingHubError

# name -> (module under training_hub.commands, summary). A module has `add_arguments(parser)` and `run(args) -> int`;
# one that serves several names finds its own in `args.command` and `parser.get_default("command")`.
COMMANDS = {
    "demo": ("demo", "teach a small model a task with GRPO, on a CPU, in a few minutes"),
    "sft": ("train", "supervised fine-tuning of all weights"),
    "lora-sft": ("train", "supervised fine-tuning of a LoRA adapter"),
    "osft": ("train", "supervised fine-tuning that leaves each matrix's main directions alone"),
    "grpo": ("train", "reinforcement learning from a reward, on all weights"),
    "lora-grpo": ("train", "reinforcement learning from a reward, on a LoRA adapter"),
    "evaluate": ("evaluate", "score a model by a reward or by its loss, or compare two"),
    "export": ("export", "write a model from one of a run's checkpoints"),
    "chat": ("chat", "talk to a model, with its thinking and tools"),
    "data": ("data", "show how a data file is read and which tokens are trained"),
    "report": ("report", "write the page that says whether a run is learning, or compare several"),
    "run": ("run", "run any training script with the shims, the watchdog and the diagnosis"),
    "check": ("check", "list what in a script or notebook will break on the installed libraries"),
    "replay": ("replay", "run a reward again on the completions that it failed on"),
    "diagnose": ("diagnose", "find the incidents that explain a log"),
    "search": ("search", "find incidents by a symptom in plain words"),
    "doctor": ("doctor", "say what is broken in an environment, and how to repair it"),
    "explain": ("explain", "print one incident"),
    "mcp": ("mcp", "serve diagnose, search, explain, doctor and check to a coding agent"),
    "incidents": ("incidents", "create, list, lint, prove and render incident records"),
    "learn": ("learn", "draft incidents from merged pull requests"),
}


def build_parser(chosen: str | None) -> argparse.ArgumentParser:
    """The parser, with the flags of the `chosen` subcommand alone."""
    parser = argparse.ArgumentParser(prog="training-hub", description="SFT, OSFT and GRPO under a supervisor.")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (module_name, summary) in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name == chosen:
            module = importlib.import_module(f"training_hub.commands.{module_name}")
            subparser.set_defaults(command=name, handler=module.run)
            module.add_arguments(subparser)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        parser = build_parser(words[0] if words else None)
        args, unknown = parser.parse_known_args(words or ["--help"])
        if unknown and hasattr(args, "refuse_unknown"):  # the command can suggest the right flag
            args.refuse_unknown(unknown)
        elif unknown:
            parser.error(f"unrecognized arguments: {' '.join(unknown)}")
        return int(args.handler(args))
    except TrainingHubError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, ArgumentError) else 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader (`| head`) has gone; without this, Python's flush at exit prints a second error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
