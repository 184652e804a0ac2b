"""Simulated times to an event, and the partial likelihood by its definition."""

import numpy as np
import pandas as pd


def cohort(seed=0, n=150, p=6, effects=(0.9, -0.6), is_plain=False):
    """Unless it is plain, it has ties, delayed entry and two strata with different baselines."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    rate = np.exp(X[:, : len(effects)] @ effects)
    strata = rng.integers(2, size=n) * (not is_plain)
    entry = rng.integers(4, size=n) * (not is_plain)
    wait, end = 10 * rng.exponential(size=n) / (rate * 3**strata), rng.uniform(0, 30, n)
    y = pd.DataFrame({"time": entry + np.minimum(wait, end), "event": wait < end})
    if is_plain:
        return X, y
    return X, y.assign(time=np.ceil(y["time"]), entry=entry, strata=np.array(["a", "b"])[strata])


def at_risk(y):
    """Entry (i, j) says whether row j is at risk at the time of row i."""
    time, entry = y["time"].to_numpy(), np.asarray(y.get("entry", 0 * y["time"]))
    strata = np.asarray(y.get("strata", 0 * time))
    has_entered = (entry < time[:, None]) | (entry == 0)
    return has_entered & (time[:, None] <= time) & (strata[:, None] == strata)


def log_partial_likelihood(z, y, weight=1):
    """For z of shape (..., rows), with Efron's ties. A weight is a number of copies."""
    copies = np.repeat(np.arange(len(y)), weight)
    z, y = z[..., copies], y.iloc[copies]
    return (z - np.log(np.exp(z) @ efron_shares(y).T)) @ y["event"].to_numpy()


def efron_shares(y):
    """Entry (i, j) is the share of row j that is at risk in the step of row i's event."""
    time, event = y["time"].to_numpy(), y["event"].to_numpy() > 0
    is_tied = at_risk(y) & (time[:, None] == time) & event
    before = np.tril(is_tied, -1).sum(axis=1) / np.maximum(is_tied.sum(axis=1), 1)
    return at_risk(y) - is_tied * before[:, None]
