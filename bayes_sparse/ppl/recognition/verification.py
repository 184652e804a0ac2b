"""Holding a reading to the function's own log density, entry by entry.

The reading comes from the function's operations by algebra, so this guards against a mistake in
that algebra. It is done at random points, and again at draws of the posterior.
"""

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.ppl.recognition.dependencies import batch
from bayes_sparse.ppl.recognition.reading import Reading
from bayes_sparse.ppl.recognition.refusal import refusal
from bayes_sparse.ppl.recognition.rules.families import SCALE_MIXTURES

POSTERIOR_CHECKS = 2
_PREDICTOR_SIZES = (0.5, 20.0)
_TOLERANCE = 2e-5  # Leaves room for constants that the user computed in float32.


def verify_at_random(reading: Reading) -> None:
    rng = np.random.default_rng(0)
    sites = reading.sites
    hierarchy = reading.hierarchy
    n = len(_PREDICTOR_SIZES)
    given = {}
    for latent in sites.latent.values():
        values = rng.normal(0, 0.7, (n, latent.position.size))
        given[batch(latent.position)] = 1.0 * (values > 0) if latent.site.is_discrete else values
    position, local = (
        np.hstack([np.zeros((n, 0)), *(given[batch(sites.latent[x].position)] for x in names)])
        for names in (reading.hyperparameters, reading.locals)
    )
    weights = sites.graph.evaluate(
        [x.ravel() for x in reading.lifter.roles.weights.values()], given, n
    )
    unit = np.hstack(weights)
    is_free = np.concatenate(
        [
            np.full(x.shape[1], sites.latent[name].kind in SCALE_MIXTURES)
            for name, x in zip(reading.weights, weights, strict=True)
        ]
    )
    for k, size in enumerate(_PREDICTOR_SIZES):
        at = position[k], local[k]
        change = hierarchy.coefficients(*at, unit[k]) - hierarchy.coefficients(
            *at, unit[k] * ~is_free
        )
        if 0 < (spread := np.abs(hierarchy.design @ change).mean()) < np.inf:
            unit[k, is_free] *= size / spread
    verify(reading, position, local, unit)


@np.errstate(all="ignore")
def verify(reading: Reading, position: Array, local: Array, unit: Array) -> None:
    """At each of these draws."""
    sites, hierarchy, latent = reading.sites, reading.hierarchy, reading.sites.latent
    standard = [x for x in latent if x not in reading.weights or latent[x].kind in SCALE_MIXTURES]
    wanted = [x.value for x in latent.values()]
    wanted += [names for x in standard for names in (latent[x].log_density, latent[x].log_slope)]
    found = sites.graph.evaluate(wanted, reading.given(position, local, unit), len(unit))
    for k in range(len(unit)):
        values = iter(each[k] for each in found)
        actual = sites.model.evaluate({name: next(values) for name in latent}).log_density
        shared = 0.0
        for name in standard:
            density, slope = next(values).sum(), next(values).sum()
            _compare(name, actual[name].sum() + slope, density, np.abs(actual[name]).sum())
            shared += density * (name not in reading.weights)
        _compare(
            standard[0] if standard else "", shared, hierarchy.log_hyperprior(position[k], local[k])
        )
        rebuilt = hierarchy.log_likelihoods(position[k], local[k], unit[k])
        for name in sites.observed:
            mine = [
                (x, rows)
                for x, rows in zip(reading.sources, rebuilt, strict=True)
                if x.site == name
            ]
            entries = np.concatenate([x.entries for x, _ in mine])
            rows = np.concatenate([x for _, x in mine])
            if len(rows) == actual[name].size:
                _compare(name, actual[name].ravel()[entries], rows)
            elif np.all(rows > -20):  # The function gives only their sum, so none can be forgiven.
                _compare(name, actual[name].sum(), rows.sum(), np.abs(rows).sum())
            elif np.isfinite(rows.sum() + actual[name].sum()):
                _compare(
                    name,
                    actual[name].sum(),
                    rows.sum(),
                    np.abs(rows).sum() + np.sum(rows < -20) / _TOLERANCE,
                )


def _compare(site: str, actual: Array | float, rebuilt: Array | float, size: float = 0.0) -> None:
    actual, rebuilt = np.atleast_1d(actual, rebuilt)
    error = np.abs(actual - rebuilt)
    is_close = error <= _TOLERANCE * (1 + np.maximum(np.abs(rebuilt), size))
    # The logarithm of a difference of probabilities runs out of digits between 1e-9 and 1e-16.
    is_far_out = ~(np.fmax(actual, rebuilt) > -20)
    is_lost = ~np.isfinite(actual + rebuilt) | ((error < 2) & (rebuilt > -40))
    if len(wrong := np.flatnonzero(~(is_close | (is_far_out & is_lost) | (actual == rebuilt)))):
        raise refusal(
            site,
            f"was not read correctly: at a test point its log density is {actual[wrong[0]]:.6g}, "
            f"where the recognised form gives {rebuilt[wrong[0]]:.6g}",
        )
