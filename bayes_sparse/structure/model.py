"""Priors on runs of weights, and a likelihood: what an engine fits to the data."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np
from scipy.special import expit

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.shapes import integers
from bayes_sparse.models.component import Parameter
from bayes_sparse.models.formula import Formula, is_symbolic
from bayes_sparse.models.likelihoods.base import Likelihood
from bayes_sparse.models.priors.base import Prior


class Role:
    SPARSE = "sparse"  # Features that are selected, under one prior.
    OWN_SCALE = "own scale"  # A category or a curve, under that prior stretched.
    PAIRS = "pairs"  # Products of features, under that prior with a sparsity of their own.
    FORCED = "forced"  # Columns that are in every model.
    DENSE = "dense"  # Normal weights with a scale of their own, on columns of any kind.
    GROUP = "group"  # The intercepts of a grouping factor's levels, with a scale of their own.


@dataclass(frozen=True)
class Term:
    """The prior of a run of `size` weights: one for each column and score, column by column.

    `starts` cuts the run into features, whose weights are in or out together. By default each
    weight is a feature.
    """

    prior: Prior
    size: int
    starts: Annotated[Array, integers()] | None = None
    role: str = Role.SPARSE
    odds: Array | None = None  # Each weight's prior odds, relative to a sparsity that is a symbol.

    def is_consistent(self) -> bool:
        """Kernels index by these without checking."""
        starts, own = self.starts, self.prior.by_column().values()
        if self.size < 0 or any(len(x) != self.size for x in own):
            return False
        return starts is None or bool(
            starts[0] == 0 and np.diff(starts, append=self.size).min() > 0
        )

    @property
    def is_factor(self) -> bool:
        return self.role == Role.GROUP

    @property
    def log_scale(self) -> float:
        """The log of the slab's root mean square."""
        return float(np.log(np.mean(self.prior.slab_variance()))) / 2

    def log_evidence(self, h: Array, A: Array) -> Array:
        """Of each weight's prior × exp(hw − Aw²/2). A feature's stands at its first weight."""
        from bayes_sparse.models.compiled import log_z_of  # It imports numba.

        if self.is_grouped:
            return self.denoise_groups(h, A)[0][0]
        return log_z_of(self.prior.sum_product(), self.prior.theta(), h, A)

    @property
    def is_grouped(self) -> bool:
        return self.starts is not None and self.prior.has_spike

    def denoise_groups(self, h: Array, A: Array) -> tuple[Array, Array]:
        """As `Model.denoise`, with a feature's log_z at its first weight. Then the log odds of
        inclusion that each weight would have without its own pull."""
        from bayes_sparse.models.compiled import evaluate  # It imports numba.

        assert self.starts is not None
        slab, sizes = self.prior.slab, np.diff(self.starts, append=self.size)
        log_slab, mean, variance, _ = evaluate(slab.sum_product(), slab.theta(), h, A)
        before = np.broadcast_to(self.prior.inclusion, self.size)[self.starts]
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
    """The priors as a kernel reads them, with a row of `table` for each term of columns.

    A row is the routine's address; where column j's theta starts, [1] + j × [2]; its length; and
    the column after the term's last.
    """

    table: Array
    theta: Array


@dataclass(frozen=True)
class Model:
    """Terms that cover the weights in order, and a likelihood. The first has the user's prior."""

    terms: tuple[Term, ...]
    likelihood: Likelihood
    max_sum: bool = False
    background: Parameter = 0.0  # The scale τ of fitting/background.py, or 0 if there is none.

    @property
    def prior(self) -> Prior:
        return self.terms[0].prior

    @property
    def size(self) -> int:
        return sum(term.size for term in self.terms)

    @property
    def has_background(self) -> bool:
        return is_symbolic(self.background) or self.background > 0

    def having(self, *roles: str) -> list[int]:
        """The numbers of the terms with these roles."""
        return [k for k, term in enumerate(self.terms) if term.role in roles]

    @property
    def factors(self) -> list[int]:
        return self.having(Role.GROUP)

    @property
    def scaled_terms(self) -> list[int]:
        return self.having(Role.OWN_SCALE, Role.GROUP, Role.DENSE)

    @property
    def selected(self) -> slice:
        """The weights under the user's prior, stretched or not. They come first."""
        others = self.having(Role.OWN_SCALE, Role.PAIRS)
        return slice(sum(self.terms[k].size for k in (0, *others)))

    def using(self, prior: Prior, likelihood: Likelihood | None = None) -> "Model":
        """With another prior for the first term."""
        first, *rest = self.terms
        terms = (replace(first, prior=prior), *rest)
        return replace(self, terms=terms, likelihood=likelihood or self.likelihood)

    def formula(self, component: Prior | Likelihood) -> Formula:
        return component.max_sum() if self.max_sum else component.sum_product()

    def spans(self) -> list[tuple[Prior, slice]]:
        spans, start = [], 0
        for term in self.terms:
            spans.append((term.prior, slice(start, start + term.size)))
            start += term.size
        return spans

    def denoise(self, h: Array, A: Array) -> Array:
        """Rows of log_z, mean, variance and inclusion probability, for all columns."""
        from bayes_sparse.models.compiled import evaluate  # It imports numba.

        parts = [
            term.denoise_groups(h[span], A[span])[0]
            if term.is_grouped
            else evaluate(self.formula(prior), prior.theta(), h[span], A[span])
            for term, (prior, span) in zip(self.terms, self.spans(), strict=True)
        ]
        return np.concatenate(parts, axis=1)

    def ungrouped(self, h: Array, A: Array) -> "Model":
        """Independent priors, where each weight's inclusion allows for the rest of its feature."""
        if not any(term.is_grouped for term in self.terms):
            return self
        terms = list(self.terms)
        for b, (prior, span) in enumerate(self.spans()):
            if terms[b].is_grouped:
                odds = np.clip(terms[b].denoise_groups(h[span], A[span])[1], -600, 600)
                terms[b] = replace(terms[b], prior=prior.including(expit(odds)), starts=None)
        return replace(self, terms=tuple(terms))

    def feature_starts(self) -> Array:
        """Each feature's first weight, and then the number of weights."""
        scores, spans = self.likelihood.n_scores, [span for _, span in self.spans()]
        parts = [
            span.start + (np.arange(0, b.size, scores) if b.starts is None else b.starts)
            for b, span in zip(self.terms, spans, strict=True)
        ]
        return np.concatenate([*parts, [spans[-1].stop]])

    def observe(self, y: Array, p: Array, tau_p: Array) -> Array | tuple[Array, ...]:
        """log_z, s and τs. With several scores, p and the last two have those first."""
        from bayes_sparse.models.compiled import evaluate  # It imports numba.

        if self.likelihood.n_scores > 1:
            return self.likelihood.moments(y, p, tau_p)
        return evaluate(self.formula(self.likelihood), self.likelihood.theta(), y, p, tau_p)

    def prior_inclusion(self) -> Array:
        return np.concatenate([np.broadcast_to(b.prior.inclusion, b.size) for b in self.terms])

    def starting_variance(self) -> Array:
        """Each weight's spread before any data: engines start from it, with a mean of 0."""
        if self.max_sum:
            return np.zeros(sum(term.size for term in self.terms))
        return np.concatenate([np.full(b.size, b.prior.second_moment()) for b in self.terms])

    @cached_property
    def packed(self) -> PackedPriors:
        from bayes_sparse.models.compiled import address_of  # It imports numba.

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
        for term in self.terms:
            per_feature: tuple[int, ...] = getattr(term.prior.inclusion, "shape", ())
            if per_feature not in ((), (term.size,)):
                raise ValueError(
                    f"The prior gives {per_feature[0]} values of sparsity for {term.size} "
                    "features. Give one number, or one for each feature."
                )
