"""Parameters that have hyperpriors, as formulas in one position on the real line."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import logit

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.models.component import Component, Domain, Parameter
from bayes_sparse.models.formula import is_symbolic
from bayes_sparse.structure.hyperprior import (
    LOOSE_SPREAD,
    SPARSITY_SPREAD,
    Hyperprior,
    Part,
    Unknowns,
)
from bayes_sparse.structure.problem import Model
from bayes_sparse.symbolic import expression
from bayes_sparse.symbolic.expression import Expression, Scalar, substitute

if TYPE_CHECKING:
    from bayes_sparse.structure.regression import Regression


@dataclass(frozen=True)
class Hyperparameters:
    """A model's parameters may be expressions in `position`. `values` are those with `names`."""

    names: tuple[str, ...] = ()
    position: tuple[Expression, ...] = ()
    log_prior: Scalar = 0.0  # The density of the position, so with its Jacobian.
    values: tuple[Scalar, ...] = ()

    @property
    def size(self) -> int:
        return len(self.position)

    def __add__(self, other: "Hyperparameters") -> "Hyperparameters":
        return Hyperparameters(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def model_at(self, model: Model, position: Array) -> Model:
        known = dict(zip(self.position, position.tolist(), strict=True))

        def number(value: Parameter) -> Parameter:
            if isinstance(value, tuple):
                return substitute(value, known)
            return substitute([value], known)[0] if is_symbolic(value) else value

        return with_parameters(model, lambda part, name: number(getattr(part, name)))

    def fix(self, structure: "Regression", position: Array) -> tuple["Regression", float]:
        """The structure at this position, and the position's log prior density."""
        known = dict(zip(self.position, position.tolist(), strict=True))
        (log_prior,) = substitute([self.log_prior], known)
        assert isinstance(log_prior, float)
        model = self.model_at(structure.model, position)
        return replace(structure, model=model, hyperparameters=None), log_prior


def with_parameters(model: Model, value_of: Callable[[Component, str], Parameter]) -> Model:
    """The model with `value_of(part, name)` for each parameter of its priors and likelihood."""

    def changed(part: Part) -> Part:
        return replace(part, **{name: value_of(part, name) for name in part.domains})

    blocks = tuple(replace(block, prior=changed(block.prior)) for block in model.blocks)
    return replace(model, blocks=blocks, likelihood=changed(model.likelihood))


def of_free_parameters(
    template: Model, start: Model, hyperprior: Hyperprior
) -> tuple[Hyperparameters, Model]:
    """The default hyperprior as symbols, whose position is that of `Unknowns.read`."""
    centre = Unknowns.of(template).read(start)
    position = tuple(Expression() for _ in centre)
    unused, names, values, parts, spreads = list(position), [], [], [], []
    for part, started in (template.prior, start.prior), (template.likelihood, start.likelihood):
        filled = {}
        for name in part.free:
            shape, domain = np.shape(getattr(started, name)), part.domains[name]
            raw = [unused.pop(0) for _ in range(shape[0] if shape else 1)]
            if domain in (Domain.POSITIVE, Domain.SIMPLEX):
                found = [expression.exp(x) for x in raw]
                found = [x / sum(found) for x in found] if domain is Domain.SIMPLEX else found
            else:
                found = [expression.sigmoid(x) / (1 + (domain is Domain.BELOW_HALF)) for x in raw]
            filled[name] = tuple(found) if shape else found[0]
            site = part.site_names.get(name, name)
            names += [f"{site}_{k}" for k in range(len(found))] if shape else [site]
            values += found
            spreads += [part.spreads.get(name, LOOSE_SPREAD)] * len(found)
        parts.append(part.fill(**filled))
    model = template.using(*parts)  # type: ignore[arg-type]
    terms = zip(position, centre.tolist(), spreads, strict=True)
    deviations = [(x - at) / spread for x, at, spread in terms]
    prior, free = model.prior, template.prior.free
    inclusion = prior.inclusion if is_symbolic(prior.inclusion) else float(np.mean(prior.inclusion))
    if template.prior.inclusion is None:
        deviations.append((position[0] - logit(hyperprior.sparsity)) / SPARSITY_SPREAD)
    elif is_symbolic(inclusion):  # A stated hyperprior must stay as it was stated.
        inclusion = float(start.prior.inclusion)
    if free and is_symbolic(variance := inclusion * prior.slab_variance()):
        ratio = variance * hyperprior.energy / hyperprior.score_variance
        deviations.append(expression.log(ratio) / hyperprior.variance_spread)
    log_prior = -0.5 * sum(x * x for x in deviations)
    return Hyperparameters(tuple(names), position, log_prior, tuple(values)), model


def of_factors(template: Model, hyperprior: Hyperprior) -> tuple[Hyperparameters, Model]:
    """The learned factors' scales as symbols, whose position is their logarithm."""
    blocks = template.learned_factors
    position = tuple(Expression() for _ in blocks)
    scales = tuple(map(expression.exp, position))
    log_prior = sum(
        x - 0.5 * (scale / hyperprior.factor_scale) ** 2
        for x, scale in zip(position, scales, strict=True)
    )
    names = tuple(f"group_scale_{k}" for k in range(len(blocks)))
    named = Hyperparameters(
        ("group_scale",) if len(names) == 1 else names, position, log_prior, scales
    )
    return named, template.with_factor_scales(dict(zip(blocks, scales, strict=True)))
