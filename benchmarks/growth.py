"""Time and peak memory at ten times the rows, columns, levels or classes."""

import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import bayes_sparse as bs
from bayes_sparse._runtime.arrays import Array, Matrix
from benchmarks.datasets import planted
from benchmarks.harness import table, timed, with_peak_memory

BASE = {"rows": 1000, "columns": 300, "classes": 2, "levels": 0}
GROWN = {
    "rows": {},
    "columns": {},
    "classes": {"classes": 3},
    "levels": {"rows": 5000, "columns": 10, "levels": 100},
}


def problem(rows: int, columns: int, classes: int, levels: int) -> tuple[Matrix, Array]:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, columns))
    y = planted(rng, X, classes, 5)[0]
    if not levels:
        return X, y
    frame = pd.DataFrame(X).add_prefix("x")
    return frame.assign(town=pd.Categorical(rng.integers(levels, size=rows))), y


def cost(engine: str, size: dict[str, int]) -> tuple[float, float]:
    fit = partial(bs.GAMPClassifier(engine=engine).fit, *problem(**size))
    memory, (seconds, _) = with_peak_memory(partial(timed, fit))
    return seconds, memory / 2**20


def run(data: Path) -> str:
    warnings.simplefilter("ignore")
    rows = []
    for axis, changes in GROWN.items():
        small = BASE | changes
        large, cells = small | {axis: 10 * small[axis]}, []
        for engine in ("gamp", "gibbs"):
            cost(engine, small)  # Loads the compiled kernels.
            (t, m), (t10, m10) = cost(engine, small), cost(engine, large)
            cells += [f"{t:.2f}→{t10:.2f}", f"{m:.0f}→{m10:.0f}"]
        design = 8 * large["rows"] * (large["columns"] + bool(large["levels"])) / 2**20
        rows.append([f"{small[axis]}→{large[axis]} {axis}", *cells, f"{design:.0f}"])
    return table(["Growth", "GAMP, s", "MiB", "Sampler, s", "MiB", "Larger X, MiB"], rows)
