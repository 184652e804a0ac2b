"""Feature lists and credible sets for simulated traits on real genotypes, against susieR."""

import warnings
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.metrics import average_precision_score

import bayes_sparse as bs
from bayes_sparse._runtime.arrays import Array
from benchmarks.datasets import genotypes
from benchmarks.harness import table, timed
from benchmarks.r_peers import has_r, in_r

TRAITS, EFFECTS, EFFECT_SCALE = 100, 3, 0.4
_SUSIE = """
pip <- matrix(0, ncol(X), ncol(Y)); members <- c(); taken <- c()
for (t in seq_len(ncol(Y))) {
    taken[t] <- seconds(fit <- susie(X, Y[, t], L=10))
    pip[, t] <- fit$pip
    for (set in fit$sets$cs) members <- c(members, -t, set)
}
give("pip", pip); give("members", members); give("seconds", taken)
"""


@dataclass(frozen=True)
class Found:
    inclusion: Array  # (traits, sites)
    sets: list[tuple[int, Array]]  # A trait, and one of its credible sets.
    seconds: Array  # For each trait.


def traits(X: Array, count: int, background: float = 0.0) -> tuple[Array, Array]:
    """The traits (count, people), and which sites affect each (count, sites).

    A `background` adds a tiny effect to every site. It is the sum of their variances.
    """
    rng, weights, Y = np.random.default_rng(0), np.zeros((count, X.shape[1])), []
    for w in weights:
        w[rng.choice(len(w), EFFECTS, replace=False)] = rng.normal(0, EFFECT_SCALE, EFFECTS)
        Y.append(X @ w + rng.standard_normal(len(X)))
    tiny = rng.normal(0, np.sqrt(background / X.shape[1]), weights.shape)
    return np.array(Y) + tiny @ X.T, weights != 0


def by_ours(X: Array, Y: Array, binary: bool) -> Found:
    model = bs.GAMPClassifier() if binary else bs.GAMPRegressor()
    model.fit(X, Y[0])  # Loads the compiled kernels.
    inclusion, sets, seconds = [], [], []
    for t, y in enumerate(Y):
        seconds.append(timed(partial(model.fit, X, y))[0])
        inclusion.append(np.ravel(model.inclusion_probability_))
        sets += [(t, members) for members in model.credible_sets_]
    return Found(np.array(inclusion), sets, np.array(seconds))


def by_susie(X: Array, Y: Array) -> Found:
    found = in_r("susieR", _SUSIE, X=X, Y=Y.T)
    members = found["members"].astype(int)
    parts = np.split(members, np.flatnonzero(members < 0))[1:]
    sets = [(-part[0] - 1, part[1:] - 1) for part in parts]
    return Found(found["pip"].reshape(len(Y), -1), sets, found["seconds"])


def scores(found: Found, truth: Array) -> list[str]:
    sure = found.inclusion > 0.9
    return [
        f"{average_precision_score(truth.ravel(), found.inclusion.ravel()):.3f}",
        f"{truth[sure].sum()}/{sure.sum()}",
        f"{sum(truth[t, members].any() for t, members in found.sets)}/{len(found.sets)}",
        f"{np.median([len(members) for _, members in found.sets]):g}",
        f"{found.seconds.mean():.2f}",
        f"{np.median(found.seconds):.2f}",
    ]


def run(data: Path, binary: bool = False, count: int = TRAITS, background: float = 0.0) -> str:
    warnings.simplefilter("ignore")
    X = genotypes(data)
    Y, truth = traits(X, count, background)
    Y = (Y > 0) * 1 if binary else Y
    rows = [["Ours", *scores(by_ours(X, Y, binary), truth)]]
    if has_r("susieR"):
        rows.append(["susieR", *scores(by_susie(X, Y), truth)])
    header = ["Average precision", "True, above 0.9", "True sets", "Median size"]
    header += ["Mean seconds", "Median seconds"]
    absent = "" if has_r("susieR") else "\n\nsusieR is not installed, so it was not measured."
    return table(["Binary" if binary else "Gaussian", *header], rows) + absent
