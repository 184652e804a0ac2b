"""The likelihood of a frame or of a change: from the rows if the chain has them, else the sums."""

import math

from bayes_sparse._runtime.jit import routine
from bayes_sparse._runtime.structs import Floats, at
from bayes_sparse.inference.costs import DENSE_PRODUCT, SCALAR_STEP, SPARSE_PRODUCT
from bayes_sparse.inference.mcmc.parts.vectors import copy, fill, total
from bayes_sparse.inference.mcmc.selection.kernel.conditional import across_levels
from bayes_sparse.inference.mcmc.selection.kernel.prior import (
    NOISE_PRECISION,
    execute,
    output,
    set_weights,
)
from bayes_sparse.inference.mcmc.selection.kernel.records import (
    LANES,
    ChainRecord,
    FeaturePriors,
    GramSums,
    Replica,
    RowData,
    RowFrame,
)
from bayes_sparse.inference.mcmc.selection.kernel.rows import commit, move_to, view_all
from bayes_sparse.models.likelihoods.risk_sets import log_denominator, sum_exposures

# A quadratic promises a gain of gradient² / (2 curvature). For an event that was thought all but
# impossible this floor keeps that to 8, where it would have no bound.
LEAST_EVENT_CURVATURE = 1 / 16


def evaluate_by_rows(rows: RowData, state: Replica, frame: RowFrame) -> None:
    """The program goes from a row's data, scores and constants to the rest of its frame."""
    likelihood, M, K = rows.likelihood, rows.M, rows.K
    program, weight, n_data = likelihood.program, likelihood.viewed_weight, likelihood.n_data
    registers = program.registers
    for k in range(program.n_inputs - n_data - K):
        constant = state.derived[likelihood.first_constant + k]
        fill(at(registers, (n_data + K + k) * LANES), constant, min(rows.count, LANES))
    for start in range(0, rows.count, LANES):
        n = min(rows.count - start, LANES)
        if rows.viewed < 0:
            weight = at(likelihood.weight, start)
            for d in range(n_data):
                copy(at(likelihood.data, d * M + start), at(registers, d * LANES), n)
        else:
            entries = rows.design.entries
            indices = at(entries.indices, entries.starts[rows.viewed] + start)
            for i in range(n):
                weight[i] = likelihood.weight[indices[i]]
                for d in range(n_data):
                    registers[d * LANES + i] = likelihood.data[d * M + indices[i]]
        for k in range(K):
            copy(at(frame.z, k * M + start), at(registers, (n_data + k) * LANES), n)
        execute(program, n)
        for k in range(2 * K + 1):
            field = frame.gradient if k < K else frame.curvature if k < 2 * K else frame.log_density
            result, target = output(program, k), at(field, k % K * M + start)
            for i in range(n):
                target[i] = weight[i] * result[i]
    frame.log_likelihood = total(frame.log_density, rows.count)
    rows.work[0] += SCALAR_STEP * program.length + likelihood.row_cost * rows.count


def evaluate_by_risk_sets(rows: RowData, state: Replica, frame: RowFrame) -> None:
    """Cox's partial likelihood, in which every row bears on every other. The data are the events.

    The gradient is exact. The curvature, which only shapes proposals, is that given the baseline
    hazard, and so is a little high.
    """
    likelihood, sums = rows.likelihood, rows.likelihood.risk_sums
    result = -log_denominator(sums, frame.z, likelihood.weight)
    sum_exposures(sums)
    z, gradient, curvature = frame.z, frame.gradient, frame.curvature
    weight, event, risk, exposure = likelihood.weight, likelihood.data, sums.risk, sums.exposure
    for i in range(rows.M):
        observed, expected = weight[i] * event[i], risk[i] * exposure[i]
        result += observed * z[i]
        gradient[i] = observed - expected
        curvature[i] = max(expected, LEAST_EVENT_CURVATURE * observed)
    frame.log_likelihood = result
    rows.work[0] += (likelihood.row_cost + 4 * SPARSE_PRODUCT) * (rows.M + sums.n_sets / 2)


@routine
def misfit(sums: GramSums, prior: FeaturePriors, w: Floats) -> float:
    """squares − 2 gradient·w + w·gram·w. With Gaussian noise, the residual sum of squares."""
    factor, nonzero, weight_of, count = sums.factor, sums.nonzero, sums.weight_of, 0
    for t in range(sums.size):
        if w[weight_of[t]] != 0:
            nonzero[count], count = t, count + 1
    effects = at(w, prior.first[factor.feature])
    diagonal, gradient = factor.diagonal, factor.gradient
    squares = sums.squares
    for g in range(factor.size):
        squares += effects[g] * (diagonal[g] * effects[g] - 2 * gradient[g])
    for a in range(count):
        t = nonzero[a]
        row, own = at(sums.gram, t * sums.size), w[weight_of[t]]
        others = across_levels(sums, t, effects) - sums.gradient[t]
        for b in range(a):
            others += row[nonzero[b]] * w[weight_of[nonzero[b]]]
        squares += own * (row[t] * own + 2 * others)
    sums.work[0] += (
        SPARSE_PRODUCT * (sums.size + count**2 / 2) + DENSE_PRODUCT * count * factor.size
    )
    return squares


@routine
def log_likelihood_of_misfit(sums: GramSums, state: Replica, squares: float) -> float:
    precision = state.derived[NOISE_PRECISION]
    return 0.5 * (sums.count * math.log(precision) - precision * squares)


@routine
def changed_misfit(chain: ChainRecord, state: Replica) -> float:
    prior, change = chain.prior, chain.change
    set_weights(state, change, change.new, prior.K)
    squares = misfit(chain.sums, prior, state.w)
    set_weights(state, change, change.old, prior.K)
    return squares


@routine
def likelihood_gain(chain: ChainRecord, state: Replica) -> float:
    """Of the tempered log likelihood, at the change's new weights and the state's position."""
    rows, change = chain.rows, chain.change
    if chain.has_rows:
        view_all(rows)
        proposed = move_to(rows, state, change, state.frame, change.old, change.new, rows.trial)
    else:
        change.misfit = changed_misfit(chain, state) if change.size else state.misfit
        proposed = log_likelihood_of_misfit(chain.sums, state, change.misfit)
    return state.inverse_temperature * (proposed - state.frame.log_likelihood)


@routine
def accept_change(chain: ChainRecord, state: Replica) -> None:
    """After `likelihood_gain`."""
    change = chain.change
    if chain.has_rows:
        commit(chain.rows, state, change, chain.rows.trial, change.new)
    else:
        set_weights(state, change, change.new, chain.prior.K)
        state.misfit = change.misfit
        state.frame.log_likelihood = log_likelihood_of_misfit(chain.sums, state, state.misfit)
