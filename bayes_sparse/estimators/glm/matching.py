"""Matched case–control sets, whose number of cases was fixed by design.

An intercept for each set would be learned to be 0, and pull the odds ratios toward 1. Given the
number of cases in each set, the intercepts cancel (Breslow and Day 1980). What is left is a choice
among all the subsets of that size, by their summed scores. That is Cox's likelihood, with a stratum
for each set and a row for each subset.
"""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import brentq
from scipy.special import bdtrc, comb, expit

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse._runtime.wording import option
from bayes_sparse.features.factors import is_constant_within, partitions
from bayes_sparse.models.likelihoods.cox import Cox
from bayes_sparse.models.likelihoods.logistic import Logistic
from bayes_sparse.models.likelihoods.risk_sets import RiskSets
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.results.assembly import FitPlan, assemble
from bayes_sparse.results.fitted import Fitted
from bayes_sparse.structure.layout import Layout
from bayes_sparse.structure.training_set import TrainingSet

# Some sets lose a member, so the design shows in this share of them. Without a design, at most
# half of the groups have any one number of cases, and so many must not pass for chance.
INTACT_SHARE, BY_CHANCE = 0.8, 1e-4
# Larger groups with equal classes are the balanced blocks of an experiment, such as a scan's runs.
LARGEST_SET = 12
MOST_SUBSETS = 200_000  # Beyond one for each row. So many take about a minute to sample.


class MatchedSets(NamedTuple):
    codes: Array
    case: int  # The class of which the sets have fewer rows.


@dataclass(frozen=True, kw_only=True)
class MatchedPlan(FitPlan):
    given: TrainingSet  # The rows before `conditional`,
    labels: Array  # and the class of each.


def matched_sets(groups: Any, labels: Array, weight: Array) -> MatchedSets | None:
    """The groups, if they are such sets. `labels` are 0 or 1."""
    is_used = weight > 0
    found = [(factor.name, code) for factor, code in partitions(groups, is_used)]
    designs = [
        (count, -case, k)
        for k, (_, code) in enumerate(found)
        for case in (0, 1)
        if (count := _fixed_count(code[is_used], labels[is_used] == case))
    ]
    if not designs:
        return None
    _, negated_case, k = min(designs)
    name, codes = found[k]
    sizes, cases = np.bincount(codes[is_used]), np.bincount(codes[is_used], labels[is_used])
    if comb(sizes, cases).sum() > len(labels) + MOST_SUBSETS:
        raise UnsupportedModel(
            f"The groups of {name!r} look like matched sets, with too many cases in each for the "
            "conditional likelihood, and intercepts would pull the odds ratios toward 1. Split "
            f"them into smaller sets, or leave out {option('groups')} and name what they were "
            f"matched on in {option('always_include')}."
        )
    for other, code in found:
        if not is_constant_within(codes[is_used], code[is_used]):
            raise UnsupportedModel(
                f"The groups of {name!r} are matched sets, and {other!r} varies within them. Make "
                f"it a category among the features, and leave it out of {option('groups')}."
            )
    return MatchedSets(np.maximum(codes, 0), -negated_case)


def _fixed_count(codes: Array, is_case: Array) -> int:
    """The usual number of cases in a set, if that was fixed by design, or else 0."""
    sizes, cases = np.bincount(codes), np.bincount(codes[is_case], minlength=codes.max() + 1)
    is_mixed = (cases > 0) & (cases < sizes)
    if not is_mixed.any():
        return 0
    usual, n_groups = np.bincount(cases[is_mixed]).argmax(), np.count_nonzero(sizes > 1)
    n_intact = np.count_nonzero(is_mixed & (cases == usual))
    is_design = (
        n_intact >= INTACT_SHARE * n_groups and bdtrc(n_intact - 1, n_groups, 0.5) < BY_CHANCE
    )
    if (usual == 1 and n_intact == len(sizes)) or is_design:
        return int(usual) if usual == 1 or np.median(sizes) <= LARGEST_SET else 0
    return 0


def conditional(data: TrainingSet, sets: MatchedSets, labels: Array) -> tuple[TrainingSet, Cox]:
    """A row for each subset, less its set's mean. So a column that was matched on is dropped.

    Where the cases are of the first class the scores are negated, so that the weights are still
    those of the second.
    """
    is_case = 1.0 * (labels[data.rows] == sets.case)
    members, strata = _subsets(sets.codes[data.rows], is_case)
    size = members.sum(axis=1)
    weight = members @ data.weight / size
    shares = (1 / np.bincount(strata)[strata], (strata, np.arange(len(strata))))
    X = members @ data.X[data.rows]
    X = sparse.csr_array(X) if sparse.issparse(X) else X
    X = X - (sparse.csr_array(shares) @ X)[strata]
    layout, variance = data.layout, weight @ (X * X) / weight.sum()
    energy = variance[layout.columns] / layout.scale**2
    is_kept = energy > 1e-12 * data.energy[: len(energy)]
    if not is_kept.any():
        raise ValueError("No feature varies within a matched set, so no odds can be compared.")
    scale = layout.scale[is_kept] * (1 if sets.case else -1)
    layout = Layout(layout.columns[is_kept], 0 * scale, scale, intercept=False)
    risk_sets = RiskSets.of(np.ones(len(strata)), members @ is_case == size, None, strata)
    return (
        TrainingSet(X, layout, np.arange(len(strata)), weight, strata, X, energy[is_kept]),
        Cox(replace(risk_sets, has_ties=False)),
    )


def conditional_likelihood(sets: MatchedSets, labels: Array, rows: Array) -> Cox:
    """Of these rows as they are, which are the subsets if each set has one case."""
    is_case, strata = labels[rows] == sets.case, sets.codes[rows]
    cases = np.bincount(strata, is_case)
    if np.any((cases > 1) & (cases < np.bincount(strata))):
        raise UnsupportedModel(
            "Matched sets with several cases have no likelihood row by row, so this needs sets of "
            "one case each."
        )
    return Cox(replace(RiskSets.of(np.ones(len(rows)), is_case, None, strata), has_ties=False))


def _subsets(codes: Array, is_case: Array) -> tuple[Matrix, Array]:
    """Each way to choose the cases of a set that has controls too: (subsets, rows); and its set."""
    order = np.argsort(codes, kind="stable")
    by_set = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
    subsets = [
        list(combinations(rows.tolist(), count))
        for rows in by_set
        if 0 < (count := int(is_case[rows].sum())) < len(rows)
    ]
    chosen = [subset for of_set in subsets for subset in of_set]
    starts = np.cumsum([0, *map(len, chosen)])
    members = (np.ones(starts[-1]), np.concatenate(chosen), starts)
    strata = np.repeat(np.arange(len(subsets)), list(map(len, subsets)))
    return sparse.csr_array(members, (len(chosen), len(codes))), strata


def assemble_matched(plan: MatchedPlan, posterior: Posterior, seed: int) -> Fitted:
    """As a logistic model, with the intercept that gives the training rows' share of cases."""
    (regression,), given = plan.regressions, plan.given
    centres = np.zeros(given.X.shape[1])
    centres[given.layout.columns] = given.layout.centre
    own = regression.data.layout
    layout = replace(own, centre=centres[own.columns], scale=abs(own.scale))
    data = replace(given, layout=layout, energy=regression.data.energy)
    fitted = assemble(
        replace(plan, regressions=[replace(regression, data=data)]), [posterior], seed
    )
    z = data.design.times(posterior.mean[None])[0]
    reach = np.abs(z).max() + 40
    centre = brentq(lambda a: data.weight @ (expit(a + z) - plan.labels), -reach, reach)
    (kept,), (model,) = fitted.posteriors, fitted.models
    return replace(
        fitted,
        response=replace(plan.response, centre=centre),
        posteriors=(replace(kept, model=replace(model, likelihood=Logistic())),),
        doubts=posterior.doubts,
    )
