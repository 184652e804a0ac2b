"""What a GLM engine is given: the data, and the model to fit to them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.models.compiled import address_of, evaluate
from bayes_sparse.models.formula import Formula
from bayes_sparse.models.likelihoods.base import Likelihood
from bayes_sparse.models.priors.base import Prior


@dataclass(frozen=True)
class Problem:
    """z = Xw + offset. A row of weight k counts as k copies of it. Binary y is ±1."""

    design: Any  # A `Design`, or `SparseRows` in a block of parallel GAMP.
    y: Array
    weight: Array
    offset: Array

    @cached_property
    def column_energy(self) -> Array:
        """Each column's weighted mean square."""
        return self.design.squares(self.weight) / self.weight.sum()


@dataclass(frozen=True)
class PriorBlock:
    """The prior of a run of columns."""

    prior: Prior
    n_columns: int


class PackedPriors(NamedTuple):
    """Every column's prior as a kernel reads it: column j uses row `block[j]` of `table`."""

    block: Array
    table: Array  # The routine's address; its theta starts at [1] + j × [2], and has length [3].
    theta: Array


@dataclass(frozen=True)
class Model:
    """Priors on the columns, in order, and a likelihood. Only the first prior is ever tuned."""

    blocks: tuple[PriorBlock, ...]
    likelihood: Likelihood
    max_sum: bool = False

    @property
    def prior(self) -> Prior:
        return self.blocks[0].prior

    @property
    def tuned(self) -> slice:
        """The columns of the first prior."""
        return slice(self.blocks[0].n_columns)

    def using(self, prior: Prior, likelihood: Likelihood | None = None) -> "Model":
        blocks = (replace(self.blocks[0], prior=prior), *self.blocks[1:])
        return Model(blocks, likelihood or self.likelihood, self.max_sum)

    def formula(self, component: Prior | Likelihood) -> Formula:
        return component.max_sum() if self.max_sum else component.sum_product()

    def spans(self) -> list[tuple[Prior, slice]]:
        spans, start = [], 0
        for block in self.blocks:
            spans.append((block.prior, slice(start, start + block.n_columns)))
            start += block.n_columns
        return spans

    def denoise(self, h: Array, A: Array) -> Array:
        """Rows of log_z, mean, variance and inclusion probability, for all columns."""
        parts = [
            evaluate(self.formula(prior), prior.theta(), h[span], A[span])
            for prior, span in self.spans()
        ]
        return np.concatenate(parts, axis=1)

    def observe(self, y: Array, p: Array, tau_p: Array) -> Array:
        """Rows of log_z, s and τs."""
        return evaluate(self.formula(self.likelihood), self.likelihood.theta(), y, p, tau_p)

    def prior_inclusion(self) -> Array:
        return np.concatenate(
            [np.broadcast_to(b.prior.inclusion, b.n_columns) for b in self.blocks]
        )

    def starting_variance(self) -> Array:
        """Each weight's spread before any data: engines start from it, with a mean of 0."""
        if self.max_sum:
            return np.zeros(sum(block.n_columns for block in self.blocks))
        return np.concatenate(
            [np.broadcast_to(b.prior.second_moment(), b.n_columns) for b in self.blocks]
        )

    @cached_property
    def packed(self) -> PackedPriors:
        table, thetas, used = [], [], 0
        for prior, span in self.spans():
            theta = prior.theta()
            stride = len(theta) if theta.ndim == 2 else 0
            address = address_of(self.formula(prior))
            table.append((address, used - span.start * stride, stride, len(theta)))
            thetas.append(theta.T.ravel())
            used += theta.size
        sizes = [block.n_columns for block in self.blocks]
        block = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
        return PackedPriors(block, np.array(table, dtype=np.int64), np.concatenate(thetas))

    def __post_init__(self) -> None:
        for block in self.blocks:
            per_feature = np.shape(block.prior.inclusion)
            if per_feature not in ((), (block.n_columns,)):
                raise ValueError(
                    f"The prior gives {per_feature[0]} values of sparsity for {block.n_columns} "
                    "features. Give one number, or one for each feature."
                )
