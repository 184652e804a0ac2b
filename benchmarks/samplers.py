"""Effective samples a second, against millipede and BoomSpikeSlab.

All three fit one trait on the genotypes: Gaussian noise of unknown size, an intercept, and an
independent spike and slab. millipede's slab scales with the noise, which is about 1. Their draws
differ in kind, so each is judged by its estimates: one from n independent draws has the variance
p(1 − p)/n. Times include warm-up.
"""

import warnings
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

import bayes_sparse as bs
from bayes_sparse._runtime.arrays import Array
from benchmarks.datasets import genotypes
from benchmarks.genotypes import EFFECT_SCALE, EFFECTS, traits
from benchmarks.harness import table, timed
from benchmarks.r_peers import has_r, in_r

RUNS = 6
Run = tuple[float, Array]  # Seconds, and inclusion probabilities.
_BOOM = """
chance <- c(1, rep(effects / ncol(X), ncol(X)))
prior <- IndependentSpikeSlabPrior(cbind(1, X), y, prior.inclusion.probabilities=chance,
    prior.beta.sd=c(10, rep(scale, ncol(X))), optional.coefficient.estimate=0 * chance)
give("seconds", seconds(fit <- lm.spike(y ~ X, niter=600, prior=prior, ping=0, seed=seed,
                                        model.options=SsvsOptions(adaptive.cutoff=Inf))))
give("pip", colMeans(fit$beta[-(1:50), -1] != 0))
"""


def by_ours(X: Array, y: Array, seed: int) -> Run:
    prior = bs.models.BernoulliGaussian(EFFECTS / X.shape[1], EFFECT_SCALE)
    model = bs.GAMPRegressor(prior, engine="gibbs", random_state=seed)
    return timed(partial(model.fit, X, y))[0], model.inclusion_probability_


def by_millipede(X: Array, y: Array, seed: int) -> Run:
    import torch
    from millipede import NormalLikelihoodVariableSelector

    torch.set_num_threads(1)
    frame = pd.DataFrame(X).add_prefix("x").assign(y=y)
    options = {"S": float(EFFECTS), "tau": EFFECT_SCALE**-2, "precompute_XX": True}
    selector = NormalLikelihoodVariableSelector(frame, "y", **options)
    seconds, _ = timed(partial(selector.run, T=1200, T_burnin=100, verbosity=None, seed=seed))
    return seconds, selector.pip.to_numpy()


def by_boom(X: Array, y: Array, seed: int) -> Run:
    found = in_r("BoomSpikeSlab", _BOOM, X=X, y=y, effects=EFFECTS, scale=EFFECT_SCALE, seed=seed)
    return found["seconds"][0], found["pip"]


def run(data: Path) -> str:
    warnings.simplefilter("ignore")
    X = genotypes(data)
    y = traits(X, 1)[0][0]
    by_ours(X, y, 0)  # Loads the compiled kernels.
    samplers = {
        "Ours": by_ours,
        "millipede": find_spec("millipede") and by_millipede,
        "BoomSpikeSlab": has_r("BoomSpikeSlab") and by_boom,
    }
    runs = {
        name: tuple(map(np.array, zip(*(fit(X, y, 1 + k) for k in range(RUNS)), strict=True)))
        for name, fit in samplers.items()
        if fit
    }
    p = np.mean([estimates.mean(axis=0) for _, estimates in runs.values()], axis=0)
    uncertain, rows = (p > 0.02) & (p < 0.98), []
    for name, (seconds, estimates) in runs.items():
        size = (p * (1 - p))[uncertain].sum() / estimates.var(axis=0, ddof=1)[uncertain].sum()
        gap = np.abs(estimates.mean(axis=0) - runs["Ours"][1].mean(axis=0)).max()
        rows.append([name, f"{seconds.mean():.2f}", f"{size / seconds.mean():,.0f}", f"{gap:.3f}"])
    absent = ", ".join(name for name in samplers if name not in runs)
    header = ["Sampler", "Seconds", "Effective samples/s", "Largest gap from ours"]
    return table(header, rows) + (
        f"\n\nNot installed, so not measured: {absent}." if absent else ""
    )
