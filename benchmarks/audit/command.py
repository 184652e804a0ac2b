"""The command `python -m benchmarks audit`."""

import argparse
from pathlib import Path

from benchmarks import audit as package
from benchmarks.audit.figures import described, figures, listing
from benchmarks.audit.runner import CAP_SECONDS, audit


def main(words: list[str]) -> str:
    """Print the audit, and return its table if that is to be published."""
    parser = argparse.ArgumentParser(
        "python -m benchmarks audit",
        description=package.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--seed", type=int, default=0)
    add("--count", type=int, default=package.USUAL_COUNT, help="how many cases")
    add("--case", type=int, nargs="+", help="replay these cases, and show all their scores")
    add("--jobs", type=int, default=1, help="how many cases run at once")
    add("--data", type=Path, help="see docs/data.md; without it real columns are skipped")
    add("--results", type=Path, help="a folder to save scores in, and to resume from")
    add("--cap", type=float, default=CAP_SECONDS, help="processor seconds for one case")
    add("--figures-only", action="store_true", help="list no case, as suits a held-out seed")
    add("--write", action="store_true", help="update docs/performance.md")
    given = parser.parse_args(words)
    numbers = given.case or range(given.count)
    scores = audit(given.seed, numbers, given.data, given.results, given.jobs, given.cap)
    if skipped := len(numbers) - len(scores):
        print(f"Skipped {skipped} cases with real columns, which need --data.\n")
    if given.case:
        print("\n".join(f"{described(score)}\n    {score}" for score in scores))
        return ""
    print(f"## audit, seed {given.seed}\n\n{figures(scores)}\n")
    if not given.figures_only:
        print(listing(scores))
    return figures(scores) if given.write else ""
