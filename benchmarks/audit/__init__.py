"""Is the default fit right, or does it warn? An audit on problems whose truth is known.

    python -m benchmarks audit --seed 1 --count 300 --data FOLDER --results FOLDER
    python -m benchmarks audit --seed 1 --case 17          # replays one case

`verdict.py` defines "grossly wrong". `columns.py`, `effects.py`, `models.py` and `terms.py` draw a
case, and a new model is one function and one line of `models.MODELS`. Only public names are
used, so a copy of this folder can audit any release. Seeds below 1000 are for development.
"""

from pathlib import Path

HELD_OUT_SEED, USUAL_COUNT = 3026, 300


def run(data: Path) -> str:
    """The section of docs/performance.md."""
    from benchmarks.audit.figures import figures
    from benchmarks.audit.runner import audit

    return figures(audit(HELD_OUT_SEED, range(USUAL_COUNT), data))
