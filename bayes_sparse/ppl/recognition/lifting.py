"""From many numbers of the graph to one formula, with a lane for each of them.

Numbers that were computed differently, as censored rows and the classes of an ordinal outcome are,
get a formula for each kind.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import reduce
from typing import TypeVar

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.ppl.graph.formulas import formula_at, scalar_formula, sum_width
from bayes_sparse.ppl.graph.nodes import (
    Names,
    NodeBatch,
    batch_of,
    batches_in,
    is_uniform,
    place_of,
)
from bayes_sparse.ppl.graph.translation import LONGEST_CHAIN, Untranslatable
from bayes_sparse.ppl.recognition.dependencies import Dependencies, batch
from bayes_sparse.ppl.recognition.roles import FEW, Roles, Use
from bayes_sparse.symbolic.expression import Expression, Scalar

Result = TypeVar("Result")
MOST_KINDS = 128  # Of rows, each of which is a separate pass of the interpreter.


class NotLocal(Exception):
    """These sites are more than a scale or an indicator of some weights."""

    def __init__(self, *sites: str) -> None:
        self.sites = sites


class _Split(Exception):
    def __init__(self, labels: Array) -> None:
        self.labels = labels


class Lifter:
    """`position` holds the hyperparameters' variables. `local` names the other sites' batches."""

    def __init__(self, sites: Dependencies, roles: Roles, hyperparameters: list[str]) -> None:
        self.graph, self.roles = sites.graph, roles
        names = [int(x) for site in hyperparameters for x in sites.latent[site].position.flat]
        self.position = tuple(Expression() for _ in names)
        self._scalars: dict[int, Scalar] = dict(zip(names, self.position, strict=True))
        self.readers = Counter(j for x in self.graph.batches for j in set().union(*x.parents))
        self._global = frozenset(hyperparameters)
        self.local = {
            batch(latent.position): name
            for name, latent in sites.latent.items()
            if name not in self._global and name not in roles.weights
        }

    def use(self, k: int) -> Use:
        if k not in self.roles.uses:  # It was made after the roles were found.
            parents = (self.use(j) for each in self.graph.batches[k].parents for j in each)
            self.roles.uses[k] = reduce(Use.__or__, parents, Use())
        return self.roles.uses[k]

    def is_global(self, k: int) -> bool:
        return not self.use(k).weights and self.use(k).others <= self._global

    def scalar(self, name: Names) -> Scalar:
        """One number, as a formula in the hyperparameters."""
        if not self.is_global(k := int(batch_of(name))):
            raise NotLocal(*(self.use(k).others - self._global))
        return scalar_formula(self.graph, name, self._scalars)

    def by_kind(
        self, n: int, lift: Callable[["Lanes", Array], Result], kind: type["Lanes"] | None = None
    ) -> Iterator[tuple[Array, "Lanes", Result]]:
        """Call `lift` on subsets of the n lanes, as few as have one formula each."""
        pending, count, most = [np.arange(n)], 1, MOST_KINDS if kind else LONGEST_CHAIN
        while pending:
            chosen, lanes = pending.pop(), (kind or Lanes)(self)
            try:
                yield chosen, lanes, lift(lanes, chosen)
            except _Split as split:
                labels = np.unique(split.labels)
                if (count := count + len(labels) - 1) > most:
                    raise Untranslatable(f"has more than {most} different formulas") from None
                pending += [chosen[split.labels == label] for label in labels[::-1]]


@dataclass
class Lanes:
    """The variables of one formula, with what each is in every lane."""

    lifter: Lifter
    data: dict[Expression, Array] = field(default_factory=dict)
    unknowns: dict[Expression, Names] = field(default_factory=dict)
    leaves: frozenset[int] = frozenset()  # Batches to take as unknowns, beside the local ones.
    _lifted: dict[bytes, Scalar] = field(default_factory=dict)

    def lift(self, names: Names) -> Scalar:
        if (key := names.tobytes()) not in self._lifted:
            self._lifted[key] = self._lift(names, batches_in(names))
        return self._lifted[key]

    def _lift(self, names: Names, owners: tuple[int, ...]) -> Scalar:
        lifter, k = self.lifter, owners[0]
        if (values := lifter.graph.values(names)) is not None:
            return self.constant(values)
        if lifter.is_global(k) and is_uniform(names):
            return lifter.scalar(names[0])
        if self._is_unknown(names, owners):
            self.unknowns[variable := Expression()] = names
            return variable
        if len(owners) > 1:
            raise _Split(batch_of(names))
        if lifter.graph.batches[k].operation == "variable":
            raise _Split(names)
        return formula_at(lifter.graph.batches[k], place_of(names), self.lift, self.constant)

    def constant(self, values: Array) -> Scalar:
        if is_uniform(values):
            return float(values[0])
        for variable, known in self.data.items():
            if np.array_equal(known, values):
                return variable
        self.data[variable := Expression()] = values
        return variable

    def _is_unknown(self, names: Names, owners: tuple[int, ...]) -> bool:
        return len(owners) == 1 and (owners[0] in self.lifter.local or owners[0] in self.leaves)


class RowLanes(Lanes):
    """The unknowns of a row's formula are its linear predictors."""

    def _is_unknown(self, names: Names, owners: tuple[int, ...]) -> bool:
        lifter, k = self.lifter, owners[0]
        made, uses = lifter.graph.batches[k], [lifter.use(j) for j in owners]
        if any(use.nonlinear for use in uses):
            return False
        if len(owners) > 1:
            return len(owners) > FEW
        if k in lifter.local:
            raise NotLocal(lifter.local[k])
        if not uses[0].linear:  # Many hyperparameters, looked up by row or through a design.
            is_wide = made.operation == "variable" and len(np.unique(names)) > FEW
            return is_wide or made.operation == "product" or sum_width(made) > FEW
        return not self._is_outer_step(k, made)

    def _is_outer_step(self, k: int, made: NodeBatch) -> bool:
        """Whether this step belongs to the density, as in (y − z) / σ, and not to the predictor."""
        lifter = self.lifter
        fixed = [each for each in made.parents if not any(lifter.use(j).weights for j in each)]
        if k in lifter.roles.arguments or len(fixed) != len(made.parents) - 1:
            return False
        if made.operation in ("sum", "product") or not all(map(lifter.is_global, sum(fixed, ()))):
            return False
        has_parameter = any(lifter.use(j).others for j in sum(fixed, ()))
        (source, *_), *_ = (each for each in made.parents if each not in fixed)
        if not has_parameter and (made.operation == "neg" or lifter.readers[source] > 1):
            return True  # So that z and −z, or z / 2, are one predictor.
        return k not in lifter.roles.inner or (has_parameter and made.operation in ("add", "sub"))

    def merge_repeats(self) -> None:
        """A predictor that is another one in every lane, as logits[y] is, needs no design."""
        for names in reversed(self.unknowns.values()):
            matches = np.array([names == x for x in self.unknowns.values() if x is not names])
            if len(matches) and matches.any(axis=0).all():
                raise _Split(matches.argmax(axis=0))
