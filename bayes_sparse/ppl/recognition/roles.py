"""A proposal of what each latent site is, from what changes when it alone is moved."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpyro import distributions as dist

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse.models.priors.table import constrain, log_jacobian
from bayes_sparse.ppl.tracing import Evaluation, Point, Site, TracedModel

MAX_HYPERPARAMETERS = 3
BERNOULLI = (dist.BernoulliProbs, dist.BernoulliLogits)
# The power of each family's value that is a Gamma-distributed rate.
RATE_POWERS = {dist.Gamma: 1, dist.Exponential: 1, dist.InverseGamma: -1}


@dataclass(frozen=True)
class Term:
    """A site whose entries are weights, with the sites that gate or scale them one by one.

    If not `centred`, the weights are the site's values divided by the rates.
    """

    site: str
    indicator: str | None = None
    rate: str | None = None
    centred: bool = True


@dataclass(frozen=True)
class Roles:
    """`parameter` of the `observed` site depends on the terms. At `origin` every weight is 0."""

    observed: str
    parameter: str
    terms: tuple[Term, ...]
    hyperparameters: tuple[str, ...]
    origin: Point


class _Effect(NamedTuple):
    children: frozenset[str]  # The other latent sites whose prior changed.
    parameters: frozenset[str]  # The observed site's parameters that changed.
    shifted: frozenset[str]  # The children whose location or support changed.


def refusal(site: str, reason: str) -> UnsupportedModel:
    return UnsupportedModel(f"Site {site!r} {reason}.")


def bounds(site: Site) -> tuple[Array, Array]:
    """The ends of the site's support, in its shape."""
    support = site.family.support
    low, high = getattr(support, "lower_bound", -np.inf), getattr(support, "upper_bound", np.inf)
    return np.full(site.value.shape, low, float), np.full(site.value.shape, high, float)


def hyperparameters_at(model: TracedModel, roles: Roles, positions: Array) -> Point:
    """The hyperparameters' sites, from positions on the real line: (..., hyperparameters)."""
    values = {}
    for k, name in enumerate(roles.hyperparameters):
        site = model.latent[name]
        value = np.asarray(constrain(positions[..., k], *(end.item() for end in bounds(site))))
        values[name] = value.reshape(positions.shape[:-1] + site.value.shape)
    return values


def log_hyperprior(
    model: TracedModel, roles: Roles, evaluation: Evaluation, position: Array
) -> float:
    """The log prior density of the position at which the model was evaluated."""
    return sum(
        evaluation.log_density[name].sum() + log_jacobian(t, *bounds(model.latent[name])).sum()
        for name, t in zip(roles.hyperparameters, position, strict=True)
    )


def find_roles(model: TracedModel) -> Roles:
    observed = _check_sites(model)
    indicators = [name for name, site in model.latent.items() if site.is_discrete]
    sites = {name: site for name, site in model.latent.items() if not site.is_discrete}
    origin = model.start | {name: _at(site, 0.0) for name, site in sites.items()}
    effects = _effects(model, observed, origin, list(model.latent))
    for name in indicators:
        if effects[name].children:
            child = min(effects[name].children)
            raise refusal(child, f"has a prior that depends on {name!r}; multiply by it instead")

    vectors = [name for name, site in sites.items() if site.value.size > 1]
    weights = [name for name in vectors if effects[name].parameters and not effects[name].children]
    scalars = [name for name in sites if name not in vectors]
    if any(origin[name].any() for name in weights):  # A scale has no effect once these are 0.
        origin |= {name: np.zeros_like(origin[name]) for name in weights}
        effects |= _effects(model, observed, origin, scalars)
    leaves = [name for name in scalars if effects[name].parameters and not effects[name].children]
    parameter = _predictor_parameter(model, observed, weights or leaves, effects)
    weights += [name for name in leaves if effects[name].parameters == {parameter}]
    origin |= {name: np.zeros_like(origin[name]) for name in weights}

    terms = {name: Term(name) for name in sites if name in weights}
    for name in vectors:
        if name not in weights:
            term = _attach_rate(model, name, effects[name], terms)
            terms[term.site] = term
    for name in indicators:
        term = _attach_indicator(model, observed, origin, name, terms)
        terms[term.site] = term
    hyperparameters = tuple(name for name in scalars if name not in weights)
    for earlier, name in enumerate(hyperparameters):
        _check_hyperparameter(name, effects[name], parameter, earlier)
    return Roles(observed, parameter, tuple(terms.values()), hyperparameters, origin)


def _check_sites(model: TracedModel) -> str:
    """Refuse what can be seen in a trace, and return the observed site's name."""
    factors = [
        name
        for name, site in model.observed.items()
        if isinstance(site.family, dist.Unit) and not site.declaration
    ]
    if factors:
        raise refusal(factors[0], "is a factor, an extra term in the log density")
    first, *others = model.observed
    if others:
        raise refusal(others[0], f"is a second observed site, beside {first!r}")
    for name, site in (model.observed | model.latent).items():
        if isinstance(site.family, dist.MaskedDistribution):
            raise refusal(name, "is masked; leave the masked entries out of the data instead")
        if site.is_scaled:
            raise refusal(name, "has its log density scaled")
        if site.family.event_shape and not site.declaration:
            family = type(site.family).__name__
            raise refusal(name, f"is {family}, whose entries are correlated, not independent")
        if name in model.latent and site.is_discrete and type(site.family) not in BERNOULLI:
            raise refusal(name, "is discrete, but not a Bernoulli indicator")
    return first


def _at(site: Site, position: Array | float) -> Array:
    return np.asarray(constrain(np.broadcast_to(position, site.value.shape), *bounds(site)))


def _moved(site: Site) -> Array:
    if site.is_discrete:
        return np.zeros_like(site.value)
    uneven = 0.3 + 0.2 * np.sin(1 + np.arange(site.value.size))  # So that no row sums to 0.
    return _at(site, uneven.reshape(site.value.shape))


def _differ(a: Array, b: Array) -> bool:
    with np.errstate(invalid="ignore"):
        return not np.all((a == b) | (np.abs(a - b) <= 1e-13 * np.abs(b)))


def _changed(site: str, before: Evaluation, after: Evaluation) -> frozenset[str]:
    old, new = before.parameters[site], after.parameters[site]
    return frozenset(name for name in old if _differ(old[name], new[name]))


def _effects(
    model: TracedModel, observed: str, point: Point, names: list[str]
) -> dict[str, _Effect]:
    before, effects = model.evaluate(point), {}
    for name in names:
        after = model.evaluate(point | {name: _moved(model.latent[name])})
        changes = {other: _changed(other, before, after) for other in model.latent if other != name}
        children = frozenset(
            other
            for other in changes
            if changes[other] or _differ(before.log_density[other], after.log_density[other])
        )
        shifted = frozenset(other for other in children if changes[other] & {"loc", "low", "high"})
        effects[name] = _Effect(children, _changed(observed, before, after), shifted)
    return effects


def _predictor_parameter(
    model: TracedModel, observed: str, names: list[str], effects: dict[str, _Effect]
) -> str:
    if not names:
        for name, effect in effects.items():
            if effect.children and effect.parameters:
                raise refusal(min(effect.children), f"has a prior that depends on {name!r}")
        raise refusal(observed, "has no parameter that is a linear function of some weights")
    if model.latent[names[0]].value.size > 1:
        moved = set().union(*(effects[name].parameters for name in names))
    else:  # Among scalars, the weights are the many real ones and the noise is the odd one out.
        votes = Counter(effects[name].parameters for name in names)
        moved = set(max(votes, key=lambda keys: (len(keys) == 1, votes[keys], "scale" not in keys)))
    if len(moved) > 1:
        raise refusal(observed, f"has weights in both its {' and '.join(sorted(moved))}")
    parameter, site = moved.pop(), model.observed[observed]
    if not site.declaration and site.family.arg_constraints[parameter].event_dim:
        raise refusal(observed, f"has a vector of {parameter} for each observation, not one number")
    return parameter


def _attach_rate(model: TracedModel, name: str, effect: _Effect, terms: dict[str, Term]) -> Term:
    site = model.latent[name]
    laplace = [
        term
        for term in terms.values()
        if type(model.latent[term.site].family) is dist.Laplace
        and term.rate is None
        and model.latent[term.site].value.size % site.value.size == 0
        and effect.children <= {term.site}
    ]
    if type(site.family) in RATE_POWERS and laplace:
        return replace(laplace[0], rate=name, centred=bool(effect.children))
    if effect.children:
        raise refusal(
            min(effect.children),
            f"has a hierarchical prior that depends on the vector {name!r}, and the only such "
            "prior with a fast engine is a Laplace with a Gamma rate for each weight",
        )
    raise refusal(name, "is neither a vector of weights nor their Gamma–Laplace rates")


def _attach_indicator(
    model: TracedModel, observed: str, origin: Point, name: str, terms: dict[str, Term]
) -> Term:
    closed = origin | {name: _moved(model.latent[name])}
    effects = _effects(model, observed, closed, list(terms))
    gated = [term for term in terms.values() if not effects[term.site].parameters]
    if len(gated) != 1 or gated[0].indicator or gated[0].rate:
        raise refusal(name, "is not an indicator that alone multiplies one site of weights")
    count, weights = origin[name].size, origin[gated[0].site].size
    if count != weights:
        raise refusal(
            name, f"has {count} indicators for {weights} weights, so the prior is group-wise"
        )
    return replace(gated[0], indicator=name)


def _check_hyperparameter(name: str, effect: _Effect, parameter: str, earlier: int) -> None:
    if effect.shifted:
        raise refusal(
            min(effect.shifted),
            f"has a hierarchical prior whose location or support depends on {name!r}; "
            "hyperpriors are supported on sparsity and scales",
        )
    if effect.parameters == {parameter}:
        raise refusal(min(effect.children), f"has a prior that depends on the weight {name!r}")
    if earlier == MAX_HYPERPARAMETERS:
        raise refusal(
            name, f"is one hyperparameter more than the {earlier} that can be integrated over"
        )
