"""Inclusion probabilities and intervals, against an exact run and against the truth."""

import warnings
from functools import partial
from pathlib import Path

import numpy as np
from scipy.io import loadmat
from sklearn.preprocessing import scale

import bayes_sparse as bs
from benchmarks.datasets import autoregressive, folds
from benchmarks.harness import timed

SEEDS, SIMULATIONS, TEXT_ITERATIONS = 5, 100, 3000


def against_the_reference(data: Path) -> list[str]:
    content = loadmat(data / "microarray/ALLAML.mat")
    X, y = scale(content["X"].astype(float)), (content["Y"].ravel() == 2) * 1
    exact = np.load(data / "reference/ALLAML_posterior.npz")["inclusion"]
    settings = {"sparsity": 0.0005, "slab_scale": 3.19, "intercept_scale": 3.0}
    infer, lines = partial(bs.infer, bs.models.spike_slab_probit, X, y, **settings), []
    for method in ("gibbs", "auto"):
        errors, times = [], []
        for seed in range(SEEDS):
            seconds, idata = timed(partial(infer, method=method, seed=seed))
            found = idata.posterior["included"].mean(("chain", "draw")).to_numpy()
            errors.append(np.abs(found - exact).max())
            times.append(seconds)
        lines.append(
            f'- ALLAML, `"{method}"`: inclusion probabilities are off by at most '
            f"{max(errors):.3f}, in {np.median(times):.1f} s."
        )
    return lines


def coverage() -> str:
    """Also of the active weights alone, since a weight of 0 is easy to cover."""
    rng, covered, is_active = np.random.default_rng(0), [], []
    for _ in range(SIMULATIONS):
        X = autoregressive(rng, 150, 50, 0.9)
        w = rng.standard_normal(50) * (rng.random(50) < 0.2)
        found = bs.GAMPRegressor().fit(X, X @ w + rng.standard_normal(150)).summary()
        covered.append((found["lower"] <= w) & (w <= found["upper"]))
        is_active.append(w != 0)
    hits = np.array(covered)
    return (
        f"- 95% intervals cover {hits.mean():.1%} of all weights, and "
        f"{hits[np.array(is_active)].mean():.1%} of those that are not 0."
    )


def gamp_on_text(data: Path) -> str:
    fold = next(folds(data, "BASEHOCK TF-IDF"))
    fast = bs.GAMPClassifier(engine="gamp").fit(fold.X_train, fold.y_train)
    sampler = bs.GAMPClassifier(fast.prior_, engine="gibbs", max_iter=TEXT_ITERATIONS)
    seconds, exact = timed(lambda: sampler.fit(fold.X_train, fold.y_train))
    gap = np.abs(fast.inclusion_probability_ - exact.inclusion_probability_)
    is_settled = exact.summary()["mcse_inclusion"].to_numpy() < 0.05
    sure, truth = fast.inclusion_probability_ > 0.9, exact.inclusion_probability_
    return (
        f"- BASEHOCK, at GAMP's prior: inclusion probabilities differ from the sampler's by "
        f"{gap.mean():.3f} on average, and by up to {gap[0, is_settled].max():.2f} apart from "
        f"{np.sum(~is_settled)} words on which its chains still disagree after {seconds:.0f} s. "
        f"GAMP's {sure.sum()} words above 0.9 average {truth[sure].mean():.2f}."
    )


def run(data: Path) -> str:
    warnings.simplefilter("ignore")
    return "\n".join([*against_the_reference(data), coverage(), gamp_on_text(data)])
