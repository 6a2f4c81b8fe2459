"""`training-hub report FOLDER ...`: a run's report as it stands now, or a comparison of several runs."""

import argparse
from pathlib import Path

from training_hub.errors import ArgumentError

COMPARISON = Path("comparison.html")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="a run's ckpt_output_dir")
    parser.add_argument("others", type=Path, nargs="*", metavar="other", help="more runs, to compare with it")
    parser.add_argument(
        "--output", type=Path, metavar="FILE", help=f"default: the run's report.html, or for several runs {COMPARISON}"
    )


def run(args: argparse.Namespace) -> int:
    from training_hub.runs.comparison import write_comparison
    from training_hub.runs.report import write_report

    if args.others:
        print(write_comparison([args.folder, *args.others], _writable(args.output or COMPARISON)))
    else:
        print(write_report(args.folder, args.output and _writable(args.output)))
    return 0


def _writable(path: Path) -> Path:
    if not path.parent.is_dir():
        raise ArgumentError(f"{path.parent} is not a folder. Make it, or choose another --output.")
    if path.is_file():
        with path.open("rb") as file:
            if b'content="training-hub report"' in file.read(1000):
                return path
    if path.exists():
        raise ArgumentError(f"{path} exists, and is not an earlier report. Name another file with --output.")
    return path
