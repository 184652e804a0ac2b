"""Credible sets from z-scores, with exact and inexact correlations, against susieR."""

import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import bayes_sparse as bs
from bayes_sparse._runtime.arrays import Array
from benchmarks.audit.z_scores import Region, simulated
from benchmarks.datasets import genotypes
from benchmarks.harness import table, timed
from benchmarks.r_peers import has_r, in_r

SEED, REGIONS = 2027, 13  # Of each kind.
WINDOW = 400  # Of real variants.
_SUSIE = """
members <- c(); taken <- c(); p <- nrow(Z)
for (k in seq_len(ncol(Z))) {
    R <- Rs[, (k - 1) * p + seq_len(p)]
    taken[k] <- seconds(fit <- suppressWarnings(susie_rss(Z[, k], R, n=n, L=10)))
    for (set in fit$sets$cs) members <- c(members, -k, set)
}
give("members", c(members, -1)); give("seconds", taken)
"""


def kinds(data: Path, seed: int, count: int) -> Iterator[tuple[str, list[Region]]]:
    rng, X = np.random.default_rng(seed), genotypes(data)
    gram = np.load(data / "genotypes/FinemappingConvergence.npz")["XtX"]
    truth = gram / np.sqrt(np.outer(gram.diagonal(), gram.diagonal()))

    def real(is_resampled: bool) -> Region:
        start, people = rng.integers(X.shape[1] - 2 * WINDOW), rng.permutation(len(X))
        study, panel = (X, X[rng.choice(len(X), 500)]) if is_resampled else np.split(X[people], 2)
        varies = np.flatnonzero(np.ptp(study, axis=0) * np.ptp(panel, axis=0))
        study, panel = (each[:, varies[varies >= start][:WINDOW]] for each in (study, panel))
        if is_resampled:
            return simulated(rng, np.corrcoef(study.T), (30,), panel)
        cause = rng.integers(WINDOW, size=1)
        y = 0.5 * study[:, cause[0]] / study[:, cause[0]].std() + rng.standard_normal(len(study))
        return Region(z_scores(study, y), np.corrcoef(panel.T), len(y), cause)

    of_truth = partial(partial, simulated, rng, truth)
    draws = {
        "Own correlations, z = 8 and 6": of_truth((8, 6)),
        "Own correlations, z = 60 and 8": of_truth((60, 8)),
        "Panel of 500, z = 10 and 7": of_truth((10, 7), 500),
        "Panel of 500, z = 30": of_truth((30,), 500),
        "Panel of 10,000, z = 100": of_truth((100,), 10_000),
        "30% of variants typed in 80% of people, z = 25": of_truth((25,), typed_share=0.8),
        "Real genotypes, a resampled panel of 500, z = 30": partial(real, True),
        "Real genotypes, 287 people and a panel of 287 others": partial(real, False),
    }
    for name, draw in draws.items():
        yield name, [draw() for _ in range(count)]


def z_scores(X: Array, y: Array) -> Array:
    r = (y - y.mean()) @ X / (len(y) * y.std() * X.std(axis=0))
    return r * np.sqrt((len(y) - 2) / (1 - r**2))


def by_ours(regions: list[Region]) -> Array:
    """The numbers of true and of false sets, and the seconds."""
    totals = np.zeros(3)
    for region in regions:
        fit = partial(bs.GAMPRegressor().fit_z_scores, region.z, region.correlation, region.n)
        seconds, model = timed(fit)
        is_true = [np.isin(region.causes, members).any() for members in model.credible_sets_]
        totals += sum(is_true), len(is_true) - sum(is_true), seconds
    return totals


def by_susie(regions: list[Region]) -> Array:
    if not has_r("susieR"):
        return np.full(3, np.nan)
    Z, Rs = np.column_stack([x.z for x in regions]), np.hstack([x.correlation for x in regions])
    found = in_r("susieR", _SUSIE, Z=Z, Rs=Rs, n=regions[0].n)
    members = found["members"].astype(int)
    sets = np.split(members, np.flatnonzero(members < 0))[1:-1]
    is_true = [np.isin(regions[-each[0] - 1].causes, each[1:] - 1).any() for each in sets]
    return np.array([sum(is_true), len(is_true) - sum(is_true), found["seconds"].sum()])


def run(data: Path, seed: int = SEED, count: int = REGIONS) -> str:
    warnings.simplefilter("ignore")
    bs.GAMPRegressor().fit_z_scores(np.arange(9.0), np.eye(9), 1000)  # Loads the compiled kernels.
    found = {name: np.r_[by_ours(x), by_susie(x)] for name, x in kinds(data, seed, count)}
    found["All"] = np.sum(list(found.values()), axis=0)
    cells = ("{:.0f} / {:.0f}", "{2:.1f}", "{3:.0f} / {4:.0f}", "{5:.1f}")
    rows = [[name, *(cell.format(*x) for cell in cells)] for name, x in found.items()]
    header = [
        f"{count} regions each",
        "True / false sets",
        "Seconds",
        "susieR's sets",
        "Its seconds",
    ]
    return table(header, rows)
