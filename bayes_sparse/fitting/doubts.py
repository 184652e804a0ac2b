"""Reasons not to trust a fit."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import chdtri

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.wording import Doubt
from bayes_sparse.fitting.held_out import misfit_doubts
from bayes_sparse.fitting.policy.regression import resists_sampling
from bayes_sparse.inference.engine import Fit
from bayes_sparse.inference.ep.engine import FIRST_UNRELIABLE_STAGE, EPState
from bayes_sparse.posterior.convergence import unconverged
from bayes_sparse.posterior.draws import MAX_SEQUENTIAL, as_sample
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.posterior.sample import Sample
from bayes_sparse.posterior.selection import Correlations, shared_sets
from bayes_sparse.structure.model import Role
from bayes_sparse.structure.regression import Regression

# Against MCMC, GAMP's error bars hold up at a correlation of 0.5 and are 3 times too narrow at 0.9.
STRONG_CORRELATION = 0.75
DUPLICATE = 0.9999
LOPSIDED = 0.15  # Copies whose probabilities differ by this much would fail `validate`.
INTERCHANGEABLE = 0.95
EXAMINED = 30  # Leading features.
FEWEST_ENTRIES = 10  # Rarer sparse columns coincide by chance.
DRAWS = 1000
CLUSTERED = 1.8  # Just short of a feature that is constant within pairs of rows.

USE_THE_SAMPLER = "Use {engine:gibbs}."
CONFIRM_ELSEWHERE = (
    "Too many features are in doubt for the sampler to settle, so treat them as candidates, and "
    "confirm them on new data."
)


def of_run(fit: Fit) -> tuple[Doubt, ...]:
    """What the run itself shows to be wrong."""
    if not fit.converged:
        last = fit.history["change"][-1]
        cause = "its numbers overflowed" if np.isnan(last) else f"its last change was {last:.2g}"
        remedy = "Allow more iterations, or use a less sparse prior or another engine."
        return (unconverged(fit.engine.name, f"after {fit.n_iter} iterations {cause}", remedy),)
    if not fit.tuned:
        remedy = "Allow more iterations, or give the prior's parameters."
        return (unconverged("tuning", "the prior may not be the best one", remedy),)
    if isinstance(fit.state, EPState) and fit.state.pace.stage >= FIRST_UNRELIABLE_STAGE:
        finding = (
            "Several different sets of correlated features explain the data about equally well, "
            "and EP could describe only one. Its inclusion probabilities and error bars are "
            "overconfident; predictions are less affected."
        )
        return (Doubt("several-modes", finding, USE_THE_SAMPLER),)
    return ()


def examined(regression: Regression, posterior: Posterior) -> Posterior:
    """With its credible sets, its interchangeable features and the doubts that the data raise."""
    features = _Features(regression, posterior)
    doubts = features.doubts()
    doubts += misfit_doubts(regression, posterior)
    sets = shared_sets(features.uncertain, features.correlations, features.draws)
    groups = [
        g for g in features.groups(INTERCHANGEABLE) if features.draws(g).any(axis=1).mean() >= 0.5
    ]
    doubts = [*posterior.doubts, *doubts]
    if posterior.engine == "gibbs":
        posterior = replace(posterior, inclusion=features.evened())
    elif resists_sampling(features.uncertain, regression.data.shape[0]):
        doubts = [
            replace(each, remedy=CONFIRM_ELSEWHERE) if "{engine:gibbs}" in each.remedy else each
            for each in doubts
        ]
    return replace(posterior, doubts=tuple(doubts), groups=tuple(groups), shared_sets=tuple(sets))


class _Features:
    """A posterior by the columns of X. Each feature's figures stand at its first column."""

    def __init__(self, regression: Regression, posterior: Posterior) -> None:
        assert posterior.model
        self.regression, self.posterior, model = regression, posterior, posterior.model
        X, columns = regression.data.sample, regression.data.layout.columns
        starts, scores = model.feature_starts()[:-1], model.likelihood.n_scores
        by_term = [term.role not in (Role.GROUP, Role.PAIRS) for term in model.terms]
        is_feature = np.repeat(by_term, [term.size for term in model.terms])[starts]
        starts = starts[(starts < scores * len(columns)) & is_feature]
        self.inclusion, self.before, strength = np.zeros((3, X.shape[1]))
        self.weight = np.zeros(X.shape[1], int)
        at, deviation = columns[starts // scores], posterior.deviation()
        self.weight[at], self.inclusion[at] = starts, posterior.inclusion[starts]
        self.before[at] = model.prior_inclusion()[starts]
        strength[at] = (abs(posterior.mean) / np.where(deviation, deviation, np.inf))[starts]
        self.uncertain = np.where(self.before < 1, self.inclusion, 0)
        self.correlations = Correlations(X)
        leading = np.flatnonzero(self.inclusion >= max(min(0.1, self.inclusion.max() / 2), 1e-300))
        if sparse.issparse(X):
            leading = leading[np.diff(self.correlations.X.indptr)[leading] >= FEWEST_ENTRIES]
        self.leading = leading[
            np.lexsort([-strength[leading], -self.inclusion[leading]])[:EXAMINED]
        ]

    @cached_property
    def neighbours(self) -> Array:
        """The leading features' correlations with every other feature's first column."""
        correlations = self.correlations.between(self.leading)
        correlations[:, ~(self.before > 0)] = 0
        correlations[np.arange(len(correlations)), self.leading] = 0
        return correlations

    def groups(self, level: float) -> list[Array]:
        """Sets of features, each joined to a leading one by correlations above `level`."""
        groups: list[set[int]] = []
        for leader, row in zip(self.leading.tolist(), self.neighbours >= level, strict=True):
            if row.any():
                group = {leader, *np.flatnonzero(row).tolist()}
                joined = group.union(*(other for other in groups if other & group))
                groups = [*(other for other in groups if not other & group), joined]
        return sorted((np.array(sorted(group)) for group in groups), key=min)

    def draws(self, columns: Array) -> Array:
        """Whether each of these features is included, in each of some draws."""
        if sample := self._sample:
            return sample.weights[:, self.weight[columns]].toarray() != 0
        return np.random.default_rng(0).random((DRAWS, len(columns))) < self.inclusion[columns]

    def evened(self) -> Array:
        """The weights' inclusion, without the Monte Carlo noise between exact copies."""
        inclusion, data = self.posterior.inclusion.copy(), self.regression.data
        for group in self.groups(1 - 1e-12) if len(inclusion) == data.shape[1] else ():
            at = self.weight[group]
            is_alike = np.ptp(data.energy[at]) < 1e-9 * data.energy[at[0]]
            if is_alike and self._is_one_prior(at):
                inclusion[at] = inclusion[at].mean()
        return inclusion

    def _is_one_prior(self, weights: Array) -> bool:
        block = self.regression.model.terms[0]
        is_uneven = block.is_grouped or block.prior.by_column() or block.odds is not None
        return weights.max() < block.size and not is_uneven

    @cached_property
    def _sample(self) -> Sample | None:
        posterior = self.posterior
        if posterior.covariance and len(posterior.mean) <= MAX_SEQUENTIAL and not posterior.sample:
            return as_sample(posterior, DRAWS, np.random.default_rng(0))
        return posterior.sample

    def doubts(self) -> list[Doubt]:
        if self.posterior.engine == "gibbs" or not len(self.leading):
            return []
        own = self._of_correlation() if self.posterior.engine == "gamp" else self._of_groups()
        return self._of_duplicates() + own + self._of_factors()

    def _of_factors(self) -> list[Doubt]:
        model, data = self.regression.model, self.regression.data
        if self.posterior.engine != "gamp" or not model.factors:
            return []
        X, K = sparse.csc_array(data.sample), model.likelihood.n_scores
        x = X[:, self.leading].toarray()
        x -= x.mean(axis=0)
        spans = [model.spans()[b][1] for b in model.factors]
        factors = [X[:, data.layout.columns[s.start // K : s.stop // K]] for s in spans]
        # The design effect: how much more a feature's group sums vary than if rows were unrelated.
        squares = np.array([np.sum((levels.T @ x) ** 2, axis=0) for levels in factors])
        # Among few groups it is large by chance, which is allowed for at one fit in a hundred.
        counts = np.array([levels.shape[1] for levels in factors])
        by_chance = chdtri(counts, 0.01 / x.shape[1]) / counts
        if not np.any(squares > np.outer(np.maximum(CLUSTERED, by_chance), np.sum(x**2, axis=0))):
            return []
        finding = (
            "GAMP cannot tell how a feature that differs between groups shares its effect with "
            "their intercepts, so its error bars and inclusion probabilities are overconfident. "
            "Predictions are less affected."
        )
        return [Doubt("group-level-feature", finding, USE_THE_SAMPLER)]

    def _of_groups(self) -> list[Doubt]:
        if not any(b.is_grouped and b.prior.has_spike for b in self.regression.model.terms):
            return []
        finding = (
            "EP weighs the columns of a category or group one at a time, so it may understate "
            "their inclusion probability and overstate their error bars."
        )
        return [Doubt("ep-on-groups", finding, USE_THE_SAMPLER)]

    def _of_correlation(self) -> list[Doubt]:
        rows, columns = self.regression.data.sample.shape
        correlation = np.quantile(self.neighbours.max(axis=1), 0.75)
        by_chance = np.sqrt(2 * np.log(columns + 1) / rows)
        if correlation <= max(STRONG_CORRELATION, by_chance):
            return self._of_near_copies(max(INTERCHANGEABLE, by_chance))
        finding = (
            "Leading features are strongly correlated with others ({correlation:.2f} or more), "
            "so GAMP's error bars and inclusion probabilities are overconfident. Predictions are "
            "less affected."
        )
        return [Doubt("correlated", finding, USE_THE_SAMPLER, {"correlation": float(correlation)})]

    def _of_near_copies(self, level: float) -> list[Doubt]:
        """One group that matters is enough, however independent the other features are."""
        groups = [group for group in self.groups(level) if self.inclusion[group].sum() > 0.5]
        if not groups or self._of_duplicates():
            return []
        finding = (
            "These features are near-copies of each other: {features}. GAMP cannot tell how they "
            "share their role, so their error bars and inclusion probabilities are overconfident."
        )
        remedy = "Read each group as one feature, or use {engine:gibbs}."
        return [Doubt("near-copies", finding, remedy, {"features": self._listed(groups)})]

    def _of_duplicates(self) -> list[Doubt]:
        """Equal columns under equal priors have equal probabilities, and share one role."""
        groups = []
        for group in self.groups(DUPLICATE):
            shares, before = self.inclusion[group], self.before[group]
            is_wrong = np.ptp(shares) > LOPSIDED or shares.sum() < 0.9 or shares.min() > 0.9
            if is_wrong and not np.ptp(before) and before[0] < 1 and shares.sum() > 0.5:
                groups.append(group)
        if not groups:
            return []
        finding = (
            "These features duplicate each other, and the split of their inclusion probabilities "
            "is lopsided or does not add up: {features}."
        )
        remedy = "Read each group as one feature, drop the copies, or use {engine:gibbs}."
        return [Doubt("duplicates", finding, remedy, {"features": self._listed(groups)})]

    def _listed(self, groups: list[Array]) -> str:
        names = self.regression.names
        return "; ".join(str((g if names is None else names[g]).tolist()) for g in groups[:5])
