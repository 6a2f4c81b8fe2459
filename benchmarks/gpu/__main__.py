"""Ten minutes on a GPU: the five calls, the sampler's gap, resuming, memory and speed. Prints a Markdown table.

Run `python -m benchmarks.gpu` in a checkout. It needs no network, and installs nothing. Without a GPU it takes a tiny
model. It exits with 1 if a check fails, and with 2 if a package is missing.
"""

import argparse
import os
import sys
import tempfile
import time
import traceback
from contextlib import redirect_stdout
from pathlib import Path

from benchmarks.gpu import wheels


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("names", nargs="*", help="only these checks; with --fetch, only these packages")
    parser.add_argument("--fetch", metavar="PYTHON", help="download wheels/ for another machine's Python, such as 3.12")
    parser.add_argument("--machine", default="x86_64", help="that machine's processor")
    args = parser.parse_args()
    if args.fetch:
        return wheels.fetch(args.fetch, args.machine, args.names or list(wheels.NEEDED))
    began = time.monotonic()
    if lack := wheels.put_on_path():
        parser.exit(2, f"{lack}\n")
    os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}

    from benchmarks.gpu.checks import CHECKS, Bench, Row

    if unknown := set(args.names) - CHECKS.keys():
        parser.error(f"no such check: {', '.join(unknown)}. Choose among: {', '.join(CHECKS)}")
    failed = False
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TRAINING_HUB_CACHE"] = str(Path(scratch, "cache"))
        bench = Bench(Path(scratch))
        print(f"{bench.describe()}\n\n| Check | Found | Must be | Result |\n|---|---|---|---|", flush=True)
        for name in args.names or CHECKS:
            rows: list[Row] = []
            try:
                with redirect_stdout(sys.stderr):
                    rows.extend(CHECKS[name](bench))
            except Exception as error:  # the time on the GPU is short, so the other checks still run
                traceback.print_exc()
                rows.append(Row(name, traceback.format_exception_only(error)[0].splitlines()[0], "no error", False))
            print(*rows, sep="\n", flush=True)
            failed |= any(row.passed is False for row in rows)
    print(f"\n{'FAILED' if failed else 'Passed'}, in {time.monotonic() - began:.0f} s.")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
