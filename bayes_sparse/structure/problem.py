"""What a GLM engine is given: the data, and the model to fit to them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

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
    """The prior of a run of weights, which is one for each column and score, column by column.

    `starts` cuts the run into features, whose weights are in or out together. By default each
    weight is a feature.
    """

    prior: Prior
    n_columns: int
    starts: Array | None = None
    is_factor: bool = False  # Whether the columns are the indicators of a grouping factor's levels.

    @property
    def is_grouped(self) -> bool:
        return self.starts is not None and self.prior.has_spike

    def denoise_groups(self, h: Array, A: Array) -> tuple[Array, Array]:
        """As `Model.denoise`, with a feature's log_z at its first weight. Then the log odds of
        inclusion that each weight would have without its own pull."""
        assert self.starts is not None
        slab, sizes = self.prior.slab, np.diff(self.starts, append=self.n_columns)
        log_slab, mean, variance, _ = evaluate(slab.sum_product(), slab.theta(), h, A)
        before = np.broadcast_to(self.prior.inclusion, self.n_columns)[self.starts]
        with np.errstate(divide="ignore"):
            inside, outside = np.log(before), np.log1p(-before)
        inside += np.add.reduceat(log_slab, self.starts)
        log_z = np.zeros_like(h)
        log_z[self.starts] = np.logaddexp(inside, outside)
        odds = np.repeat(inside - outside, sizes)
        share = expit(odds)
        moments = [log_z, share * mean, share * (variance + (1 - share) * mean**2), share]
        return np.array(moments), odds - log_slab


class PackedPriors(NamedTuple):
    """The priors as a kernel reads them, with a row of `table` for each block of columns.

    A row is the routine's address; where column j's theta starts, [1] + j × [2]; its length; and
    the column after the block's last.
    """

    table: Array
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

    @property
    def factors(self) -> list[int]:
        """The numbers of the blocks that are grouping factors."""
        return [b for b, block in enumerate(self.blocks) if block.is_factor]

    @property
    def learned_factors(self) -> list[int]:
        return [b for b in self.factors if self.blocks[b].prior.free]

    def with_factor_scales(self, scales: Mapping[int, Any]) -> "Model":
        """By the numbers of their blocks."""
        blocks = [
            replace(block, prior=replace(block.prior, **{"scale": scales[b]}))
            if b in scales
            else block
            for b, block in enumerate(self.blocks)
        ]
        return replace(self, blocks=tuple(blocks))

    def using(self, prior: Prior, likelihood: Likelihood | None = None) -> "Model":
        first, *rest = self.blocks
        blocks = (PriorBlock(prior, first.n_columns, first.starts), *rest)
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
            block.denoise_groups(h[span], A[span])[0]
            if block.is_grouped
            else evaluate(self.formula(prior), prior.theta(), h[span], A[span])
            for block, (prior, span) in zip(self.blocks, self.spans(), strict=True)
        ]
        return np.concatenate(parts, axis=1)

    def ungrouped(self, h: Array, A: Array) -> "Model":
        """Independent priors, where each weight's inclusion allows for the rest of its feature."""
        if not any(block.is_grouped for block in self.blocks):
            return self
        blocks = list(self.blocks)
        for b, (prior, span) in enumerate(self.spans()):
            if blocks[b].is_grouped:
                odds = np.clip(blocks[b].denoise_groups(h[span], A[span])[1], -600, 600)
                blocks[b] = PriorBlock(prior.including(expit(odds)), blocks[b].n_columns)
        return replace(self, blocks=tuple(blocks))

    def feature_starts(self) -> Array:
        """Each feature's first weight, and then the number of weights."""
        scores, spans = self.likelihood.n_scores, [span for _, span in self.spans()]
        parts = [
            span.start + (np.arange(0, b.n_columns, scores) if b.starts is None else b.starts)
            for b, span in zip(self.blocks, spans, strict=True)
        ]
        return np.concatenate([*parts, [spans[-1].stop]])

    def observe(self, y: Array, p: Array, tau_p: Array) -> Array | tuple[Array, ...]:
        """log_z, s and τs. With several scores, p and the last two have those first."""
        if self.likelihood.n_scores > 1:
            return self.likelihood.moments(y, p, tau_p)
        return evaluate(self.formula(self.likelihood), self.likelihood.theta(), y, p, tau_p)

    def prior_inclusion(self) -> Array:
        return np.concatenate(
            [np.broadcast_to(b.prior.inclusion, b.n_columns) for b in self.blocks]
        )

    def starting_variance(self) -> Array:
        """Each weight's spread before any data: engines start from it, with a mean of 0."""
        if self.max_sum:
            return np.zeros(sum(block.n_columns for block in self.blocks))
        return np.concatenate([np.full(b.n_columns, b.prior.second_moment()) for b in self.blocks])

    @cached_property
    def packed(self) -> PackedPriors:
        table, thetas, used = [], [], 0
        for prior, span in self.spans():
            theta = prior.theta()
            stride = len(theta) if theta.ndim == 2 else 0
            address = address_of(self.formula(prior))
            table.append((address, used - span.start * stride, stride, len(theta), span.stop))
            thetas.append(theta.T.ravel())
            used += theta.size
        return PackedPriors(np.array(table, dtype=np.int64), np.concatenate(thetas))

    def __post_init__(self) -> None:
        for block in self.blocks:
            per_feature: tuple[int, ...] = getattr(block.prior.inclusion, "shape", ())
            if per_feature not in ((), (block.n_columns,)):
                raise ValueError(
                    f"The prior gives {per_feature[0]} values of sparsity for {block.n_columns} "
                    "features. Give one number, or one for each feature."
                )
