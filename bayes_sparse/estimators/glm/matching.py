"""Matched case–control sets, whose number of cases was fixed by design.

An intercept for each set would be learned to be 0, and pull the odds ratios toward 1. Given one
case in each set the intercepts cancel, which leaves Cox's likelihood with a stratum for each set
(Breslow and Day 1980).
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import brentq
from scipy.special import bdtrc, expit

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse._runtime.wording import option
from bayes_sparse.features.factors import is_constant_within, partitions
from bayes_sparse.models.likelihoods.cox import Cox
from bayes_sparse.models.likelihoods.logistic import Logistic
from bayes_sparse.models.likelihoods.risk_sets import RiskSets
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.results.assembly import FitPlan, assemble
from bayes_sparse.results.fitted import Fitted
from bayes_sparse.structure.training_set import TrainingSet

# Some sets lose a member, so the design shows in this share of them. Without a design, at most
# half of the groups have any one number of cases, and so many must not pass for chance.
INTACT_SHARE, BY_CHANCE = 0.8, 1e-4
# Larger groups with equal classes are the balanced blocks of an experiment, such as a scan's runs.
LARGEST_SET = 12


class MatchedSets(NamedTuple):
    codes: Array
    case: int  # The class of which each set has one row.


@dataclass(frozen=True, kw_only=True)
class MatchedPlan(FitPlan):
    given: TrainingSet  # The rows before `within_sets`,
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
    count, negated_case, k = min(designs)
    name, codes = found[k]
    if count > 1:
        raise UnsupportedModel(
            f"The groups of {name!r} look like matched sets, with their number of cases fixed by "
            "design, and some have several. Intercepts would pull the odds ratios toward 1, and "
            "the conditional likelihood here needs one case in each set. Split the sets so, or "
            f"leave out {option('groups')} and name what they were matched on in "
            f"{option('always_include')}."
        )
    for other, code in found:
        if not is_constant_within(codes[is_used], code[is_used]):
            raise UnsupportedModel(
                f"The groups of {name!r} are matched sets, and {other!r} varies within them. Make "
                f"it a category among the features, and leave it out of {option('groups')}."
            )
    return MatchedSets(np.maximum(codes, 0), -negated_case)


def _fixed_count(codes: Array, is_case: Array) -> int:
    """The most cases in a set that has controls, if their number was fixed by design, or else 0."""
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
        return int(cases[is_mixed].max()) if usual == 1 or np.median(sizes) <= LARGEST_SET else 0
    return 0


def within_sets(data: TrainingSet, sets: MatchedSets) -> TrainingSet:
    """Only differences within a set count, so a column that was matched on exactly is dropped.

    Where the cases are of the first class the scores are negated, so that the weights are still
    those of the second.
    """
    layout, codes, n_rows = data.layout, sets.codes[data.rows], data.X.shape[0]
    shares = data.weight / np.bincount(codes, data.weight)[codes]
    means = sparse.csr_array((shares, (codes, data.rows)), (sets.codes.max() + 1, n_rows)) @ data.X
    differences = data.X - means[sets.codes]
    squares = differences.power(2) if sparse.issparse(differences) else differences**2
    variance = data.weight @ squares[data.rows] / data.weight.sum()
    energy = variance[layout.columns] / layout.scale**2
    is_kept = energy > 1e-12 * data.energy[: len(energy)]
    columns, centre, scale = (x[is_kept] for x in (layout.columns, layout.centre, layout.scale))
    if not len(columns):
        raise ValueError("No feature varies within a matched set, so no odds can be compared.")
    layout = replace(layout, columns=columns, centre=0 * centre, intercept=False)
    layout = replace(layout, scale=scale if sets.case else -scale)
    return replace(data, X=differences, sample=differences, layout=layout, energy=energy[is_kept])


def conditional_likelihood(sets: MatchedSets, labels: Array, rows: Array) -> Cox:
    is_case, strata = labels[rows] == sets.case, sets.codes[rows]
    return Cox(replace(RiskSets.of(np.ones(len(rows)), is_case, None, strata), has_ties=False))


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
