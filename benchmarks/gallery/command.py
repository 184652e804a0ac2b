"""The gallery's command, which gives each model a process of its own."""

import argparse
import resource
import subprocess
import sys
from collections.abc import Collection
from pathlib import Path

from benchmarks.gallery.measuring import CASES, PARTS, Store, fill_the_compile_cache, measure
from benchmarks.gallery.summary import Measured, figures, summary

RESULTS = Path("build") / "gallery"
MEMORY = 6 * 10**9  # Bytes for each model.


def measure_all(
    data: Path, names: Collection[str] = CASES, results: Path = RESULTS, skip: Collection[str] = ()
) -> list[Measured]:
    """A model whose process fails is reported once the others have run."""
    found, failed = [], []
    fill_the_compile_cache(data)
    for name in names:
        store = Store(results, name)
        if store.missing(skip):
            options = ["--data", str(data), "--results", str(results), "--skip", *skip]
            command = [sys.executable, "-m", "benchmarks.gallery", name, "--here", *options]
            if subprocess.run(command, check=False).returncode:
                failed.append(name)
                continue
        found.append(figures(store))
        print(found[-1], flush=True)
    if failed:
        sys.exit(f"These models failed: {', '.join(failed)}. The others' results are in {results}.")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gallery")
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(CASES)} (default: all)")
    parser.add_argument("--data", type=Path, required=True, help="see docs/data.md")
    parser.add_argument("--results", type=Path, default=RESULTS, help="where runs are saved")
    parser.add_argument("--skip", nargs="*", choices=PARTS[1:], default=[], help="runs to omit")
    parser.add_argument("--here", action="store_true", help="only run, and in this process")
    given = parser.parse_args()
    if unknown := set(given.names) - set(CASES):
        parser.error(f"no model named {', '.join(sorted(unknown))}")
    if given.here:
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
        for name in given.names:
            measure(Store(given.results, name), given.data, given.skip)
    else:
        print(summary(measure_all(given.data, given.names or CASES, given.results, given.skip)))
