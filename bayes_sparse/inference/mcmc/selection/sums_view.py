"""How the sampler sees the data through sums: which columns they cover, and their records."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.inference.mcmc.parts.cholesky import new_lapack
from bayes_sparse.inference.mcmc.selection.kernel import records
from bayes_sparse.inference.mcmc.selection.partners import partners_in_gram
from bayes_sparse.inference.mcmc.selection.target import Target
from bayes_sparse.structure.model import Model
from bayes_sparse.structure.sums import Coverage, Quadratics, Sums

# Added to the diagonal as a share of itself. Copied columns and data with no noise would otherwise
# leave pivots that are all rounding error.
JITTER = 1e-10
MOST_ACTIVE = 2048  # Features with a spike that are in at once. An iteration then takes a second.
FEW_LEVELS = 100  # A second factor this small costs little among the columns, and mixes better.


def integrated_factors(model: Model) -> tuple[range, ...]:
    """The columns of the factors that are integrated out in turn: the largest, and any large."""
    spans = [
        range(span.start, span.stop)
        for block, (_, span) in zip(model.terms, model.spans(), strict=True)
        if block.is_factor and model.likelihood.n_scores == 1
    ]
    return tuple(x for x in spans if len(x) > FEW_LEVELS or x is max(spans, key=len))


def coverage_of(target: Target, is_chosen: Array | None = None) -> Coverage:
    """Of the chosen features, or of all, and of those with no spike."""
    is_covered = np.ones(target.first[-1], bool)
    if is_chosen is not None:
        is_covered = (is_chosen | ~target.has_spike)[target.feature_of]
    factors = integrated_factors(target.model)
    for factor in factors:
        is_covered[factor.start : factor.stop] = False
    return Coverage(np.flatnonzero(is_covered), factors)


@dataclass(frozen=True)
class SumsView:
    """What all chains share. `rows` are the quadratics that were summed, if some weights are not
    covered or several factors take turns."""

    target: Target
    sums: Sums
    rows: Quadratics | None = None

    def __post_init__(self) -> None:
        self.sums.gram[np.diag_indices_from(self.sums.gram)] *= 1 + JITTER

    @cached_property
    def feature_of(self) -> Array:
        return self.target.feature_of[self.sums.weights // self.target.K]

    @cached_property
    def is_covered(self) -> Array:
        """For each feature."""
        is_covered = np.zeros(len(self.target.has_spike), bool)
        is_covered[self.feature_of] = True
        for factor in self.sums.coverage.factors:
            is_covered[self.target.feature_of[factor.start]] = True
        return is_covered

    @cached_property
    def most(self) -> int:
        n_always = int(np.count_nonzero(~self.target.has_spike[self.feature_of]))
        return min(len(self.feature_of), n_always + MOST_ACTIVE)

    def replacements_for(self, included: Array) -> float:
        """How many an iteration should make, from this support."""
        is_single = self.target.has_spike & (np.diff(self.target.starts) == 1) & self.is_covered
        return 2.0 * (included[is_single].sum() + 2) * is_single.any()

    @cached_property
    def _flips(self) -> dict[str, Any]:
        target, feature_of = self.target, self.feature_of
        sizes, has_spike = np.diff(target.starts)[feature_of], target.has_spike[feature_of]
        grouped, singles = (np.flatnonzero(has_spike & x) for x in (sizes > 1, sizes == 1))
        partner = partners_in_gram(self.sums.gram, singles)
        pairs = np.sort([singles[partner >= 0], singles[partner[partner >= 0]]], axis=0)
        pairs = np.unique(pairs.T, axis=0)
        lengths = np.unique(feature_of[grouped], return_counts=True)[1]
        return {
            "n_groups": len(lengths),
            "n_pairs": len(pairs),
            "ends": np.cumsum([0, *lengths, *[2] * len(pairs)]),
            "weights": np.append(grouped, pairs),
        }

    def records(
        self, is_exact: bool, work: Array
    ) -> tuple[dict[str, Any], list[records.FactorSums]]:
        """One chain's fields, and its factors, which they hold only by address."""
        sums, n, most = self.sums, len(self.feature_of), self.most
        factors = [
            records.FactorSums(
                feature=self.target.feature_of[columns.start],
                size=len(columns),
                diagonal=levels.diagonal,
                gradient=levels.linear.copy(),
                cross=levels.cross,
                **{
                    name: np.zeros(len(columns))
                    for name in ("variance", "mean", "coefficients", "weighted_gradient")
                },
            )
            for columns, levels in zip(sums.coverage.factors, sums.levels, strict=True)
        ] or [records.FactorSums()]
        longest = np.diff(self._flips["ends"]).max(initial=0)
        fields = {
            "sums": records.GramSums(
                size=n,
                weight_of=sums.weights,
                feature_of=self.feature_of,
                gram=sums.gram,
                gradient=sums.linear.copy(),
                linear=sums.linear,
                is_covered=self.is_covered,
                squares=sums.squares,
                count=sums.count,
                factor=factors[0],
                factors=[factor.address for factor in factors],
                n_factors=len(factors),
                is_exact=is_exact,
                nonzero=np.zeros(n, int),
                work=work,
            ),
            "conditional": records.Conditional(
                **{name: np.zeros(n) for name in ("variance", "gradient", "mean")},
                **{name: np.zeros(n, int) for name in ("active", "slot")},
                most=most,
                gram_rows=np.empty(most * n),
                root=np.empty(most * most),
                lapack=new_lapack(),
            ),
            "tableau": records.Tableau(
                swept=np.empty(most * n),
                **{
                    x: np.zeros(n)
                    for x in ("precision", "gradient", "pivot", "w", "log_odds", "odds")
                },
            ),
            "flips": records.Flips(
                **self._flips, root=np.empty(longest**2), solved=np.empty(longest)
            ),
        }
        if self.rows:
            gradient, curvature, _ = self.rows
            fields["expansion"] = records.RowQuadratics(
                gradient=gradient, curvature=curvature, residual=0 * gradient
            )
        return fields, factors
