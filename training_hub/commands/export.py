"""`training-hub export RUN DESTINATION`: a model from one of a run's checkpoints."""

import argparse

from training_hub import api
from training_hub.commands.train import add_flags, given_flags
from training_hub.settings.export import ExportSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s RUN DESTINATION [--step N|best] [...]"
    parser.add_argument("run", nargs="?", metavar="RUN", help="the same as --run-folder")
    parser.add_argument("to", nargs="?", metavar="DESTINATION", help="the same as --destination")
    add_flags(parser, ExportSettings)


def run(args: argparse.Namespace) -> int:
    print(f"Model: {api.export(**given_flags(args, {'run': 'run_folder', 'to': 'destination'}))}")
    return 0
