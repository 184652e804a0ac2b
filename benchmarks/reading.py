"""Reading a plain CSV file, against pandas."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import bayes_sparse as bs
from benchmarks.harness import table, timed

SHAPES = ((200_000, 20), (200, 50_000))


def run(data: Path) -> str:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for n, p in SHAPES:
            path, names = Path(folder, "table.csv"), ["label", *(f"x{j}" for j in range(1, p))]
            values = np.random.default_rng(0).standard_normal((n, p))
            np.savetxt(path, values, "%.4f", ",", header=",".join(names), comments="")
            ours, theirs = (timed(partial(read, path), 3)[0] for read in (bs.io.read, pd.read_csv))
            rows.append([f"{n:,} × {p:,}", f"{ours:.2f}", f"{theirs:.2f}"])
    return table(["Table", "Seconds", "pandas' seconds"], rows)
