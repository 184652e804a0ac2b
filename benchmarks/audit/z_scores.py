"""Regions known by their z-scores, with the study's own correlations or with a panel's."""

import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.random import Generator

import bayes_sparse as bs
from benchmarks.audit.case import Array
from benchmarks.audit.scoring import PROXY_CORRELATION, Score, noting, score_selection

SHARE_OF_CASES = 0.06
PEOPLE = 300_000
STRONG_Z = 12.0  # No sound method misses such a cause, even with a panel.
MOST_SHARED = 0.5  # Causes are no more correlated than this.


@dataclass(frozen=True)
class Region:
    z: Array
    correlation: Array  # What the fit is given.
    n: Array | int | None
    causes: Array


def simulated(
    rng: Generator,
    truth: Array,
    sizes: tuple[float, ...],
    panel: int | Array | None = None,
    typed_share: float = 1.0,
) -> Region:
    """A cause for each expected z-score in `sizes`, among variants with the correlations `truth`.

    `panel` is a number of Normal people, or real genotypes. With a `typed_share` below 1, 30% of
    the variants were typed in only that share of the study, and `n` does not say so.
    """
    values, vectors = np.linalg.eigh(truth)
    root, count = vectors * np.sqrt(values.clip(0)), len(truth)
    causes: list[int] = []
    for j in rng.permutation(count):
        if len(causes) < len(sizes) and np.all(np.abs(truth[j, causes]) < MOST_SHARED):
            causes.append(int(j))
    mean = truth[:, causes] @ (rng.choice([-1, 1], len(causes)) * sizes[: len(causes)])
    of_some, of_rest = (
        share**0.5 * mean + root @ rng.standard_normal(count)
        for share in (typed_share, 1 - typed_share)
    )
    of_all = typed_share**0.5 * of_some + (1 - typed_share) ** 0.5 * of_rest
    z = np.where(rng.random(count) < 0.3, of_some, of_all)
    if isinstance(panel, int):
        panel = rng.standard_normal((panel, count)) @ root.T
    given = truth if panel is None else np.corrcoef(panel.T)
    return Region(z, given, PEOPLE, np.array(causes, int))


def _correlations(rng: Generator, data: Path | None) -> tuple[str, Array]:
    count = int(rng.integers(50, 400))
    if data and rng.random() < 0.5:
        X = np.load(data / "genotypes/N3finemapping.npz")["X"]
        start = rng.integers(X.shape[1] - count)
        return f"{count} real variants", np.corrcoef(X[:, start : start + count].T)
    places = np.cumsum(rng.exponential(rng.choice([0.02, 0.1]), count))
    signs = rng.choice([-1, 1], count)
    return f"{count} variants", np.exp(-np.abs(places - places[:, None])) * np.outer(signs, signs)


def is_of_z_scores(seed: int, number: int) -> bool:
    return bool(np.random.default_rng([seed, number, 1]).random() < SHARE_OF_CASES)


def score_z_scores(seed: int, number: int, data: Path | None) -> Score:
    """There are no rows to predict, so the losses are all 1."""
    rng = np.random.default_rng([seed, number])
    columns, truth = _correlations(rng, data)
    sizes = tuple(np.exp(rng.uniform(np.log(5), np.log(50), rng.integers(4))).round())
    panel, typed = [None, 500, 5000][rng.integers(3)], rng.choice([1, 1, 1, 0.8])
    region = simulated(rng, truth, sizes, panel, typed)
    n = region.n if rng.random() < 0.8 else None
    words = f"z-scores of {columns}; causes {np.array(sizes)}; panel {panel}; typed {typed}; n {n}"
    score = Score(number, words, n_active=len(region.causes))
    score.losses = dict.fromkeys(("model", "ridge", "constant"), 1.0)
    with noting(score.warnings):
        start = time.process_time()
        try:
            model = bs.GAMPRegressor().fit_z_scores(region.z, region.correlation, n)
        except Exception as error:  # Every case is valid input, so any error is a finding.
            return Score(number, words, f"{type(error).__name__}: {error}")
        score.seconds = time.process_time() - start
        inclusion = score_selection(score, model, region.causes)
    strong = [j for j, size in zip(region.causes, sizes, strict=False) if size >= STRONG_Z]
    score.n_strong = len(strong)
    score.n_missed = int(np.sum((np.abs(truth[strong]) >= PROXY_CORRELATION) @ inclusion < 0.5))
    return score
