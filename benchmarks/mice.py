"""Real traits of related mice, against BGLR's BayesC and against a mixed model."""

import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import minimize_scalar
from scipy.stats import zscore
from sklearn.metrics import r2_score

import bayes_sparse as bs
from bayes_sparse._runtime.arrays import Array
from benchmarks.harness import timed
from benchmarks.r_peers import in_r

HDL_LOCUS, NULL_TRAITS = "rs13476237_A", 5
_BAYES_C = """
give("seconds", seconds(BGLR(y, ETA=list(list(X=X, model="BayesC")), nIter=6000, burnIn=1000,
                             verbose=FALSE)))
"""


def within_sex(mice: dict[str, Array], trait: str) -> Array:
    values = pd.Series(mice[trait])
    return (values - values.groupby(mice["sex"]).transform("mean")).to_numpy()


def reml_share(kinship: Array, y: Array) -> float:
    """The share of the variance that has this covariance, whose diagonal averages 1."""
    contrasts = np.linalg.qr(np.ones((len(y), 1)), "complete")[0][:, 1:]
    d, vectors = np.linalg.eigh(contrasts.T @ kinship @ contrasts)
    squares = (y @ contrasts @ vectors) ** 2

    def loss(share: float) -> float:
        variance = share * d + 1 - share
        return np.log(variance).mean() + np.log(np.mean(squares / variance))

    return minimize_scalar(loss, bounds=(0, 0.99), method="bounded").x


def hdl(mice: dict[str, Array], X: Array) -> str:
    known = ~np.isnan(mice["hdl"])
    X, y = X[known], mice["hdl"][known]
    seconds, model = timed(partial(bs.GAMPRegressor().fit, X, y))
    sets = [mice["snp"][members] for members in model.credible_sets_]
    has_locus = any(HDL_LOCUS in members for members in sets)
    return (
        f"- HDL: {seconds:.0f} s by {model.engine_}{', unconverged' * (not model.converged_)}. "
        f"{'One' if has_locus else 'None'} of its {len(sets)} sets holds rs13476237. BayesC takes "
        f"{in_r('BGLR', _BAYES_C, X=X, y=y)['seconds'][0]:.0f} s for one chain of 6000 iterations."
    )


def weight(mice: dict[str, Array], X: Array) -> str:
    y, test = within_sex(mice, "weight"), np.random.default_rng(0).random(len(X)) < 0.2
    model = bs.GAMPRegressor().fit(X[~test], y[~test])
    Z = (X - X[~test].mean(axis=0)) / X[~test].std(axis=0)
    kinship, mean = Z @ Z[~test].T / Z.shape[1], y[~test].mean()
    share = reml_share(kinship[~test], y[~test])
    ridge = kinship[~test] + (1 - share) / share * np.eye(np.sum(~test))
    gblup = mean + kinship[test] @ np.linalg.solve(ridge, y[~test] - mean)
    low, high = model.background_share_interval_
    return (
        f"- Weight within sex, a fifth held out: R² is {model.score(X[test], y[test]):.3f}, and "
        f"GBLUP's {r2_score(y[test], gblup):.3f}. `background_share_` is "
        f"{model.background_share_:.2f} ({low:.2f} to {high:.2f}), and REML's share {share:.2f}."
    )


def no_cause(mice: dict[str, Array], X: Array) -> str:
    rng, is_last = np.random.default_rng(0), mice["chromosome"].astype(str) == "19"
    Z = zscore(X[:, ~is_last]) / np.sqrt(np.sum(~is_last))
    kinship, counts = Z @ Z.T, np.zeros(2, int)
    for _ in range(NULL_TRAITS):
        y = Z @ rng.standard_normal(Z.shape[1]) + rng.standard_normal(len(Z))
        fits = (bs.GAMPRegressor().fit(X[:, is_last], y, kinship=K) for K in (kinship, None))
        counts += [len(fit.credible_sets_) for fit in fits]
    return (
        f"- {NULL_TRAITS} simulated traits with no cause on chromosome 19, fitted to it alone, "
        f"give {counts[0]} sets with `kinship`, and {counts[1]} without."
    )


def run(data: Path) -> str:
    warnings.simplefilter("ignore")
    mice = dict(np.load(data / "genotypes/mice.npz"))
    X = mice["XT"].T.astype(float)
    bs.GAMPRegressor().fit(X[:100], mice["weight"][:100])  # Loads the compiled kernels.
    return "\n".join(part(mice, X) for part in (hdl, weight, no_cause))
