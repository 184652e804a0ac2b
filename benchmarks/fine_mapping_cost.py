"""What a fit to z-scores costs, and how near it comes to the fit to the rows behind them."""

import warnings
from functools import partial
from pathlib import Path

import numpy as np

import bayes_sparse as bs
from bayes_sparse.structure.spectrum import eigen
from benchmarks.audit.z_scores import PEOPLE, Region
from benchmarks.datasets import autoregressive, genotypes
from benchmarks.fine_mapping import by_ours, by_susie, z_scores
from benchmarks.harness import table, timed, with_peak_memory

TRAITS, ROWS, VARIANTS = 10, 5000, 300


def _region(rng: np.random.Generator, X: np.ndarray) -> Region:
    """Two causes with z of 12 and 8, and the study's own correlations."""
    X = (X - X.mean(axis=0)) / X.std(axis=0) / np.sqrt(len(X))
    causes = rng.choice(X.shape[1], 2, replace=False)
    z = (X[:, causes] @ [12, 8] + rng.standard_normal(len(X))) @ X
    return Region(z, X.T @ X, PEOPLE, causes)


def _largest_gap(rng: np.random.Generator, real: np.ndarray) -> float:
    """In inclusion, where two causes explain 2% of the trait."""
    start = rng.integers(real.shape[1] - VARIANTS)
    X = real[rng.choice(len(real), ROWS), start : start + VARIANTS]
    y = X[:, rng.choice(VARIANTS, 2, replace=False)] @ [0.12, 0.08] + rng.standard_normal(ROWS)
    of_rows = bs.GAMPRegressor(tol=0.01).fit(X, y)
    of_z = bs.GAMPRegressor(tol=0.01).fit_z_scores(z_scores(X, y), np.corrcoef(X.T), ROWS)
    return float(np.abs(of_z.inclusion_probability_ - of_rows.inclusion_probability_).max())


def run(data: Path, largest: int = 5000) -> str:
    warnings.simplefilter("ignore")
    rng, real = np.random.default_rng(0), genotypes(data)
    gaps = [_largest_gap(rng, real) for _ in range(TRAITS)]
    regions = [_region(rng, real[:, :1000]) for _ in range(5)]
    ours, theirs = (by(regions)[2] / len(regions) for by in (by_ours, by_susie))
    large = _region(rng, autoregressive(rng, 2000, largest, 0.95))
    decomposing = timed(partial(eigen, large.correlation))[0]
    memory, (_, _, seconds) = with_peak_memory(partial(by_ours, [large]))
    rows = [
        [
            f"Largest gap in inclusion from `fit` on the rows: median and most of {TRAITS} traits",
            f"{np.median(gaps):.2f}, {max(gaps):.2f}",
        ],
        ["Seconds for 1000 variants: ours, susieR's", f"{ours:.2f}, {theirs:.2f}"],
        [f"Seconds for {largest}: ours, one decomposition", f"{seconds:.1f}, {decomposing:.1f}"],
        [f"Memory for {largest}, in such matrices", f"{memory / large.correlation.nbytes:.1f}"],
    ]
    return table(["Figure", "Found"], rows)
