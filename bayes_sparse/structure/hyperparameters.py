"""Parameters that have hyperpriors, as formulas in one position on the real line."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.models.component import Component, Parameter
from bayes_sparse.models.formula import is_symbolic
from bayes_sparse.structure.expression import Expression, Scalar, substitute
from bayes_sparse.structure.hyperprior import Part
from bayes_sparse.structure.problem import Model

if TYPE_CHECKING:
    from bayes_sparse.structure.structure import Structure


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

    def fix(self, structure: "Structure", position: Array) -> tuple["Structure", float]:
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
