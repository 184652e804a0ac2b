"""Holding a reading to the function's own log density, entry by entry.

The reading comes from our own copy of JAX's primitives, and then by algebra. JAX itself computes
what it is held to, so this guards against a mistake in either. It is done at random points, and
again at draws of the posterior.
"""

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.ppl.recognition.dependencies import batch
from bayes_sparse.ppl.recognition.families import SCALE_MIXTURES
from bayes_sparse.ppl.recognition.reading import Reading
from bayes_sparse.ppl.recognition.refusal import refusal
from bayes_sparse.ppl.tracing import TOLERANCE

POSTERIOR_CHECKS = 2
_PREDICTOR_SIZES = (0.5, 20.0)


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
    stated = reading.lifter.roles.stated
    standard = [x for x in latent if x not in reading.weights or latent[x].kind in SCALE_MIXTURES]
    given, checked = reading.given(position, local, unit), (*standard, *stated)
    wanted = {(name, "value"): x.value for name, x in latent.items()}
    wanted |= {(name, "density"): latent[name].log_density for name in checked}
    wanted |= {(name, "slope"): latent[name].log_slope for name in checked}
    by_site = dict(
        zip(wanted, sites.graph.evaluate(list(wanted.values()), given, len(unit)), strict=True)
    )
    for k in range(len(unit)):
        values, densities, slopes = (
            {name: each[k] for (name, kind), each in by_site.items() if kind == part}
            for part in ("value", "density", "slope")
        )
        exact = sites.model.by_jax(values)
        actual, shared = exact.evaluation.log_density, 0.0
        for name in checked:
            if name in exact.log_jacobian and latent[name].kind not in SCALE_MIXTURES:
                _compare(name, exact.log_jacobian[name], slopes[name].sum())
        for name in standard:
            density = densities[name].sum()
            _compare(
                name, actual[name].sum() + slopes[name].sum(), density, np.abs(actual[name]).sum()
            )
            shared += density * (name not in reading.weights)
        _compare(
            standard[0] if standard else "", shared, hierarchy.log_hyperprior(position[k], local[k])
        )
        rebuilt = hierarchy.log_likelihoods(position[k], local[k], unit[k])
        for name in (*sites.observed, *stated):
            mine = [
                pair for pair in zip(reading.sources, rebuilt, strict=True) if pair[0].site == name
            ]
            rows, entries = np.concatenate([x for _, x in mine]), [x.entries for x, _ in mine]
            if name in sites.observed and all(x is not None for x in entries):
                _compare(name, actual[name].ravel()[np.concatenate(entries)], rows)  # type: ignore[arg-type]
                continue
            total = actual[name].sum() + (slopes[name].sum() if name in stated else 0.0)
            is_far_out = (rows < -20) & (name in sites.observed)
            if np.isfinite(rows.sum() + total) or not is_far_out.any():
                # The function gives only their sum, so a row that has lost its digits blurs it.
                _compare(name, total, rows.sum(), np.abs(rows).sum() + is_far_out.sum() / TOLERANCE)


def _compare(site: str, actual: Array | float, rebuilt: Array | float, size: float = 0.0) -> None:
    actual, rebuilt = np.atleast_1d(actual, rebuilt)
    error = np.abs(actual - rebuilt)
    is_close = error <= TOLERANCE * (1 + np.maximum(np.abs(rebuilt), size))
    # The logarithm of a difference of probabilities runs out of digits between 1e-9 and 1e-16.
    is_far_out = ~(np.fmax(actual, rebuilt) > -20)
    is_lost = ~np.isfinite(actual + rebuilt) | ((error < 2) & (rebuilt > -40))
    is_close |= np.isnan(rebuilt) & (actual == 0)  # A probability that has been rounded to 1.
    if len(wrong := np.flatnonzero(~(is_close | (is_far_out & is_lost) | (actual == rebuilt)))):
        raise refusal(
            site,
            f"was not read correctly: at a test point its log density is {actual[wrong[0]]:.6g}, "
            f"where the recognised form gives {rebuilt[wrong[0]]:.6g}",
        )
