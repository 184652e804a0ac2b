"""NumPyro sites for priors that are known by a formula for their log density."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions as dist
from numpyro.distributions import constraints
from scipy.special import expit

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.models.component import Component, Parameter
from bayes_sparse.models.formula import is_symbolic
from bayes_sparse.ppl.tracing import Traced
from bayes_sparse.structure.hyperparameters import Hyperparameters
from bayes_sparse.structure.model import Model
from bayes_sparse.symbolic.expression import Expression, Scalar, evaluate, substitute, variables

Known = dict[Expression, Traced]

_CANDIDATES = 4096
_CANDIDATE_SCALE = 2.0  # Of their Cauchy distribution, which suits logs and logits.
_JAX_NAMES = {
    **{"sub": "subtract", "mul": "multiply", "div": "divide", "neg": "negative"},
    **{"max": "maximum", "min": "minimum", "lt": "less", "le": "less_equal", "eq": "equal"},
    "lgamma": "gammaln",
}


class ByDensity(dist.Distribution):
    """The distribution of a position with this log density, mapped onto `support` as NumPyro does.

    The density may lack a constant factor. Draws are resampled by importance from many candidates
    around `centre`, which has the position's shape.
    """

    pytree_aux_fields = ("log_density", "centre", "_support")

    def __init__(
        self,
        log_density: Callable[[Traced], Traced],
        centre: Array | float = 0.0,
        support: constraints.Constraint = constraints.real,
    ) -> None:
        self.log_density, self.centre, self._support = log_density, centre, support
        super().__init__(event_shape=np.shape(centre))

    @property
    def support(self) -> constraints.Constraint:
        return constraints.real_vector if self.event_shape else self._support

    def log_prob(self, value: Traced, intermediates: object = None) -> Traced:
        to_value = dist.biject_to(self.support)
        position = to_value.inv(value)
        return self.log_density(position) - to_value.log_abs_det_jacobian(position, value)

    def sample(self, key: Traced, sample_shape: tuple[int, ...] = ()) -> Traced:
        first, second = jax.random.split(key)
        proposal = dist.Cauchy(self.centre, _CANDIDATE_SCALE).to_event(self.event_dim)
        candidates = proposal.sample(first, (_CANDIDATES,))
        log_ratios = self.log_density(candidates) - proposal.log_prob(candidates)
        chances = jax.nn.softmax(jnp.where(jnp.isfinite(log_ratios), log_ratios, -jnp.inf))
        position = jax.random.choice(second, candidates, sample_shape, p=chances)
        return dist.biject_to(self.support)(position)


class _Site(NamedTuple):
    """One hyperparameter given the earlier ones, or several that have only a joint density."""

    name: str
    position: tuple[Expression, ...]
    log_density: Scalar
    support: constraints.Constraint  # NumPyro's map onto it takes the position to the value.


def in_jax(value: Parameter, known: Known) -> Traced:
    def operate(name: str, *operands: Traced) -> Traced:
        name = _JAX_NAMES.get(name, name)
        home = next(each for each in (jnp, jax.scipy.special, jax.nn) if hasattr(each, name))
        return getattr(home, name)(*operands)

    if isinstance(value, tuple):
        return jnp.stack(substitute(value, known, operate))  # type: ignore[arg-type]
    return substitute([value], known, operate)[0] if is_symbolic(value) else value


def site_names(model: Model, hyperparameters: Hyperparameters) -> list[str]:
    return [site.name for site in _sites(model, hyperparameters)]


def hyperparameter_sites(
    model: Model,
    hyperparameters: Hyperparameters,
    start: Array,
    priors: Mapping[str, dist.Distribution],
) -> Known:
    """Declare every hyperparameter, under its prior in `priors` if any. Return the position."""
    known: Known = {}
    centres = dict(zip(hyperparameters.position, start, strict=True))
    sites = _sites(model, hyperparameters)
    for site in sites:
        density = partial(_log_density, site, dict(known))
        prior = ByDensity(density, np.squeeze([centres[x] for x in site.position]), site.support)
        value = numpyro.sample(site.name, priors.get(site.name, prior))
        known |= _by_coordinate(site, dist.biject_to(site.support).inv(value))
    for name, formula in zip(hyperparameters.names, hyperparameters.values, strict=True):
        if name not in [site.name for site in sites]:
            numpyro.deterministic(name, in_jax(formula, known))
    return known


def _by_coordinate(site: _Site, position: Traced) -> Known:
    if len(site.position) == 1:
        return {site.position[0]: position}
    return {x: position[..., k] for k, x in enumerate(site.position)}


def _log_density(site: _Site, earlier: Known, position: Traced) -> Traced:
    return in_jax(site.log_density, earlier | _by_coordinate(site, position))


def _sites(model: Model, hyperparameters: Hyperparameters) -> list[_Site]:
    """The likelihood's come first, since the slab's bounds follow the noise.

    Each part of the hyperprior's sum belongs to the last site that it depends on.
    """
    summands = [(x, set(variables([x]))) for x in _summands(hyperparameters.log_prior)]
    of_likelihood, of_prior = _coordinates(model.likelihood), _coordinates(model.prior)
    joined: dict[Expression, tuple[Expression, ...]] = {}
    for own in (of_likelihood, of_prior):
        shared = {x for _, reads in summands if len(reads & own) > 1 for x in reads & own}
        joined |= dict.fromkeys(shared, tuple(x for x in hyperparameters.position if x in shared))
    ordered = sorted(hyperparameters.position, key=lambda x: x not in of_likelihood)
    sites: list[_Site] = []
    declared: set[Expression] = set()
    for position in dict.fromkeys(joined.get(x, (x,)) for x in ordered):
        declared.update(position)
        parts = [x for x, reads in summands if reads <= declared and reads & set(position)]
        name, support = _named(hyperparameters, position)
        sites.append(_Site(name, position, sum(parts), support))
    return sites


def _summands(formula: Scalar) -> Iterator[Scalar]:
    match formula:
        case Expression(operation="add", operands=operands):
            for operand in operands:
                yield from _summands(operand)
        case Expression(operation="mul", operands=(float(factor), other) | (other, float(factor))):
            yield from (factor * each for each in _summands(other))
        case Expression():
            yield formula


def _coordinates(part: Component) -> set[Expression]:
    values = [getattr(part, name) for name in part.symbolic]
    return set(variables(x for v in values for x in (v if isinstance(v, tuple) else [v])))


def _named(
    hyperparameters: Hyperparameters, position: tuple[Expression, ...]
) -> tuple[str, constraints.Constraint]:
    """A site holds the parameter itself where NumPyro's map gives it, and else its position."""
    probes = np.array([-np.inf, np.inf, -1.0, 0.5])
    pairs = zip(hyperparameters.names, hyperparameters.values, strict=True)
    for name, formula in pairs:
        if variables([formula]) != list(position) or len(position) > 1:
            continue
        low, high, *values = evaluate([formula], {position[0]: probes})[0].tolist()
        if np.isfinite(high) and np.allclose(values, low + (high - low) * expit(probes[2:])):
            is_unit = (low, high) == (0, 1)
            return name, constraints.unit_interval if is_unit else constraints.interval(low, high)
        if np.isfinite(low) and np.allclose(values, low + np.exp(probes[2:])):
            return name, constraints.greater_than(low) if low else constraints.positive
        if np.allclose(values, probes[2:]):
            return name, constraints.real
    return f"position_{hyperparameters.position.index(position[0])}", constraints.real
