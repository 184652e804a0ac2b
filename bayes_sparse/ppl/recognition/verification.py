"""Holding a recognition to the function's own log density, entry by entry.

A derivative at the origin would accept a tanh, a clip or a hidden dependence. So the densities are
compared at random points whose predictors range from tiny to huge, and again at posterior draws.
"""

from collections.abc import Iterator

import numpy as np
from numpyro import distributions as dist

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse.models.priors.table import constrain
from bayes_sparse.ppl.recognition import links
from bayes_sparse.ppl.recognition.glm import Conditional, RecognisedGLM
from bayes_sparse.ppl.recognition.roles import Roles, bounds, hyperparameters_at, refusal
from bayes_sparse.ppl.recognition.terms import term_weights
from bayes_sparse.ppl.tracing import Point, TracedModel

PREDICTOR_SIZES = (1.0, 0.05, 5.0, 50.0, 1000.0)
WEIGHT_SIZES = (0.05, 0.5, 5.0, 100.0)
POSTERIOR_CHECKS = 4
_TOLERANCE = 2e-5  # Leaves room for constants that the user computed in float32.
_HYPERPARAMETER_TRIALS = 4


class PredictorMismatch(UnsupportedModel):
    """The observed site's log density is not the one that this link gives."""


@np.errstate(all="ignore")
def verify_at_random(glm: RecognisedGLM) -> None:
    if not (np.isfinite(glm.X).all() and np.isfinite(glm.observation.offset).all()):
        raise _not_linear(glm, "it is not finite when every weight is 0")
    rng = np.random.default_rng(0)
    count = len(glm.roles.hyperparameters)
    for spread in range(_HYPERPARAMETER_TRIALS if count else 1):
        hyperparameters = hyperparameters_at(
            glm.model, glm.roles, rng.normal(0, 0.3 + spread, count)
        )
        conditional = glm.given(hyperparameters)
        column_sizes = np.sqrt(np.einsum("ij,ij->j", glm.X, glm.X) / len(glm.X))
        column_sizes = np.where(column_sizes > 0, column_sizes, 1.0)
        per_predictor = 1 / (column_sizes * np.sqrt(len(column_sizes)))
        sizes = [size * per_predictor for size in PREDICTOR_SIZES]
        sizes += [np.full(len(column_sizes), size) for size in WEIGHT_SIZES]
        points = [
            random_point(glm.model, glm.roles, glm.by_term(size), rng) | hyperparameters
            for size in sizes
        ]
        _verify(glm, conditional, points[:1])  # A wrong link fails here, cheaply.
        _verify(glm, conditional, points[1:])


def verify_at_draws(glm: RecognisedGLM, draws: Point) -> None:
    points = list(some_points(draws))
    if not glm.roles.hyperparameters:
        return _verify(glm, glm.given({}), points)
    for point in points:
        _verify(glm, glm.given({name: point[name] for name in glm.roles.hyperparameters}), [point])


def some_points(draws: Point) -> Iterator[Point]:
    for k in range(min(POSTERIOR_CHECKS, len(next(iter(draws.values()))))):
        yield {name: np.asarray(values[k]) for name, values in draws.items()}


def random_point(
    model: TracedModel, roles: Roles, sizes: list[Array], rng: np.random.Generator
) -> Point:
    """Values for the terms' sites, with weights of about these sizes where the support allows."""
    point = dict(roles.origin)
    for term, size in zip(roles.terms, sizes, strict=True):
        site = model.latent[term.site]
        low, high = bounds(site)
        value = (size * rng.standard_normal(site.value.size)).reshape(site.value.shape)
        inside = constrain(np.log(np.abs(value)), low, high)
        point[term.site] = np.where((low < value) & (value < high), value, inside)
        if term.indicator:
            point[term.indicator] = np.asarray(rng.integers(0, 2, point[term.indicator].shape))
        if term.rate:
            point[term.rate] = np.asarray(rng.lognormal(0, 1, point[term.rate].shape))
    return point


def mismatch(actual: Array, expected: Array, forgiven: Array | bool = False) -> str | None:
    """Words for the worst difference between two log densities, or None if they agree."""
    with np.errstate(invalid="ignore"):
        error = np.abs(actual - expected) / (1 + np.minimum(np.abs(actual), np.abs(expected)))
    both_broken = ~np.isfinite(actual) & ~np.isfinite(expected)
    wrong = ~((error <= _TOLERANCE) | both_broken | forgiven)
    if not wrong.any():
        return None
    worst = np.where(wrong, np.nan_to_num(error, nan=np.inf), 0).argmax()
    return (
        f"at a test point its log density is {actual.flat[worst]:.6g} where that form "
        f"gives {expected.flat[worst]:.6g}"
    )


def verify_priors(model: TracedModel, expected: dict[str, Array], actual: dict[str, Array]) -> None:
    for name, density in expected.items():
        found = actual[name].ravel()
        if found.size != density.size:
            raise refusal(name, "has a prior whose shape is not that of its value")
        # NumPyro clamps probabilities, so an impossible indicator is merely very unlikely.
        impossible = model.latent[name].is_discrete & (np.maximum(found, density) < -15)
        if problem := mismatch(found, density, impossible):
            reason = "does not have an independent prior of a supported form"
            raise refusal(name, f"{reason}: {problem}")


def _verify(glm: RecognisedGLM, conditional: Conditional, points: list[Point]) -> None:
    model, roles, observation = glm.model, glm.roles, conditional.observation
    for term, factor in zip(roles.terms, conditional.factors, strict=True):
        if factor <= 0:
            raise refusal(term.site, "is multiplied by a hyperparameter that may change its sign")
    densities = [model.evaluate(point).log_density for point in points]
    for point, actual in zip(points, densities, strict=True):
        expected = {
            name: conditional.evaluation.log_density[name].ravel() for name in roles.hyperparameters
        }
        for prior in conditional.priors:
            expected |= prior.log_densities(point)
        verify_priors(model, expected, actual)

    draws = {name: np.array([point[name] for point in points]) for name in roles.origin}
    weights = np.hstack([term_weights(model, term, draws) for term in roles.terms])
    found = np.array([actual[roles.observed].ravel() for actual in densities])
    with np.errstate(all="ignore"):
        z = observation.offset + (weights * np.repeat(conditional.factors, glm.sizes)) @ glm.X.T
        rebuilt = observation.log_density(z)
        forgiven = _lost_to_rounding(conditional, z, found, rebuilt)
    if problem := mismatch(found, rebuilt, forgiven):
        raise _not_linear(glm, problem)


def _not_linear(glm: RecognisedGLM, problem: str) -> PredictorMismatch:
    roles = glm.roles
    tried = links.candidates(glm.model.observed[roles.observed], roles.parameter)
    return PredictorMismatch(
        f"Site {roles.observed!r} does not depend on the weights "
        f"({', '.join(term.site for term in roles.terms[:5])}) only through a linear predictor "
        f"that sets its {roles.parameter} by the {' or '.join(link.name for link in tried)} link. "
        f"With the {glm.link.name} link, {problem}."
    )


def _lost_to_rounding(conditional: Conditional, z: Array, found: Array, rebuilt: Array) -> Array:
    """The entries where a correct model's own arithmetic runs out of digits."""
    observation = conditional.observation
    if observation.site.declaration:
        return np.array(False)
    if observation.parameter == "probs":
        # A probability has few digits left near 1, and Bernoulli clamps it at both ends.
        same_probability = np.abs(np.exp(found) - np.exp(rebuilt)) < 1e-13
        return same_probability & (np.abs(z) > 3)
    if type(observation.site.family) is dist.BernoulliLogits and observation.link.name == "probit":
        # So has log(p / (1 − p)), which then overflows.
        close = np.abs(np.exp(found) - np.exp(rebuilt)) < 1e-13
        return (close & (np.abs(z) < 8.3) & (np.abs(z) > 6)) | (~np.isfinite(found) & (abs(z) > 8))
    return (np.abs(z) > 700) & ~(np.isfinite(found) & np.isfinite(rebuilt))
