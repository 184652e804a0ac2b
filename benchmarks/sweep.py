"""Whether a fit's time rises smoothly with rows, columns and classes."""

import warnings
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

import bayes_sparse as bs
from benchmarks.datasets import autoregressive, planted
from benchmarks.harness import table, timed

SIZES = (100, 200, 400, 800, 1600)
AXES = {  # (rows, columns, classes)
    "rows, 100–1600": [(n, 400, 2) for n in SIZES],
    "columns, 100–1600": [(400, p, 2) for p in SIZES],
    "both, 100–1600": [(n, n, 2) for n in SIZES],
    "classes, 2–12": [(400, 200, k) for k in (2, 3, 4, 6, 12)],
}
ACTIVE = 5
REPEATS = {"auto": 1, "gamp": 3}


def seconds(
    rows: int, columns: int, classes: int, correlation: float, engine: str = "auto"
) -> float:
    """Each problem is a corner of the largest, so that size is all that changes."""
    X = autoregressive(np.random.default_rng(0), max(SIZES), max(SIZES), correlation)
    y = planted(np.random.default_rng(1), X[:, : min(SIZES)], classes, ACTIVE)[0]
    corner = np.ascontiguousarray(X[:rows, :columns])
    return timed(partial(bs.GAMPClassifier(engine=engine).fit, corner, y[:rows]), REPEATS[engine])[
        0
    ]


def run(data: Path) -> str:
    warnings.simplefilter("ignore")
    for warm_up in ((100, 100, 2, 0.95), (100, 100, 3, 0.95), (800, 400, 2, 0.0)):
        seconds(*warm_up)
    rows, worst = [], dict.fromkeys(REPEATS, 0.0)
    for axis, sizes in AXES.items():
        rows.append([axis])
        for correlation, engine in product((0.0, 0.95), REPEATS):
            times = np.array([seconds(*size, correlation, engine) for size in sizes])
            worst[engine] = max(worst[engine], *np.maximum.accumulate(times)[:-1] / times[1:])
            rows[-1] += [", ".join(f"{t:.2f}" for t in times)] * (engine == "auto")
    header = ["The default's seconds, by", "Independent columns", "AR(0.95)"]
    return (
        f"{table(header, rows)}\n\nA problem takes up to {worst['auto']:.1f} times as long as a "
        f'larger one by default, and {worst["gamp"]:.1f} times with `engine="gamp"`.'
    )
