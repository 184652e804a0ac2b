"""Simulated studies of ordinary designs. In each, only the first features matter."""

import numpy as np
import pandas as pd
from scipy.special import expit


def matched(n_sets=600, size=2, seed=0):
    """An exposure with an odds ratio of 3, which goes with what the sets were matched on."""
    rng, sets = np.random.default_rng(seed), np.arange(n_sets).repeat(size)
    X = rng.normal(size=(len(sets), 5))
    X[:, 1] = rng.normal(size=n_sets)[sets]
    X[:, 0] = rng.random(len(sets)) < expit(2.5 * X[:, 1])
    scores = (np.log(3) * X[:, 0] + rng.gumbel(size=len(sets))).reshape(n_sets, size)
    return X, (scores == scores.max(axis=1, keepdims=True)).ravel() * 1, sets


def matched_with_two_cases():
    """Sets of five, of which only those that happen to have two cases are kept."""
    X, _, sets = matched(1000, 5)
    y = np.random.default_rng(1).random(len(X)) < expit(np.log(3) * X[:, 0] - 1 - X[:, 1] / 2)
    is_kept = np.bincount(sets, y)[sets] == 2
    return X[is_kept], y[is_kept], sets[is_kept]


def schools(is_nested, seed=0):
    """15 schools of 4 rooms of 15 pupils, and 20 columns of noise that a room's pupils share."""
    rng, room = np.random.default_rng(seed), np.arange(900) // 15
    groups = pd.DataFrame({"school": room // 4, "room": room % 4})
    X = np.column_stack([rng.normal(size=900), rng.normal(size=(60, 20))[room]])
    effects = rng.normal(size=15)[room // 4] + rng.normal(size=60)[room if is_nested else room % 4]
    return X, X[:, 0] + effects + rng.normal(size=900), groups


def overdispersed(seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(400, 20))
    return X, rng.poisson(np.exp(1.5 + 0.5 * X[:, 0] + 0.8 * rng.normal(size=400)))


def by_propensity(seed, noise=1.0):
    """A treatment and its confounder, each of weight 0.5, and inverse-probability weights."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(800, 12))
    chance = expit(1.2 * X[:, 1])
    X[:, 0] = rng.random(800) < chance
    y = 0.5 * (X[:, 0] + X[:, 1]) + noise * rng.normal(size=800)
    return X, y, 1 / np.where(X[:, 0], chance, 1 - chance)


def with_own_slopes(seed=0):
    rng, subject = np.random.default_rng(seed), pd.Series(np.arange(400) // 10, name="subject")
    X = pd.DataFrame({"day": np.arange(400) % 10 * 1.0, "x": rng.normal(size=400)})
    intercept, slope = rng.normal([[0], [0.5]], [[2], [0.4]], (2, 40))[:, subject]
    return X, intercept + slope * X["day"] + rng.normal(size=400), subject


def ordered(n=600, cutpoints=(-3.0, -0.5, 0.5, 2.0), seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 8))
    return X, np.digitize(X[:, 0] - 0.7 * X[:, 1] + rng.logistic(size=n), cutpoints)
