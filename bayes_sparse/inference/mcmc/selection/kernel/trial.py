"""The likelihood of a change, from the rows if the chain has them and otherwise from the sums."""

import math

from bayes_sparse._runtime.jit import routine
from bayes_sparse._runtime.structs import Floats, at
from bayes_sparse.inference.costs import DENSE_PRODUCT, SPARSE_PRODUCT
from bayes_sparse.inference.mcmc.selection.kernel.prior import NOISE_PRECISION, set_weights
from bayes_sparse.inference.mcmc.selection.kernel.records import Chain, Prior, State, Sums
from bayes_sparse.inference.mcmc.selection.kernel.rows import commit, move_to, view_all
from bayes_sparse.inference.mcmc.selection.kernel.vectors import dot


@routine
def misfit(sums: Sums, prior: Prior, w: Floats) -> float:
    """squares − 2 pull·w + w·gram·w, which with Gaussian noise is the residuals' sum of squares."""
    factor, nonzero, weight_of, count = sums.factor, sums.nonzero, sums.weight_of, 0
    for t in range(sums.size):
        if w[weight_of[t]] != 0:
            nonzero[count], count = t, count + 1
    effects, diagonal, pull = at(w, prior.first[factor.feature]), factor.diagonal, factor.pull
    found = sums.squares
    for g in range(factor.size):
        found += effects[g] * (diagonal[g] * effects[g] - 2 * pull[g])
    for a in range(count):
        t = nonzero[a]
        row, own = at(sums.gram, t * sums.size), w[weight_of[t]]
        others = dot(at(factor.cross, t * factor.size), effects, factor.size) - sums.pull[t]
        for b in range(a):
            others += row[nonzero[b]] * w[weight_of[nonzero[b]]]
        found += own * (row[t] * own + 2 * others)
    sums.work[0] += (
        SPARSE_PRODUCT * (sums.size + count**2 / 2) + DENSE_PRODUCT * count * factor.size
    )
    return found


@routine
def log_likelihood_of_misfit(sums: Sums, state: State, found: float) -> float:
    precision = state.derived[NOISE_PRECISION]
    return 0.5 * (sums.count * math.log(precision) - precision * found)


@routine
def changed_misfit(chain: Chain, state: State) -> float:
    prior, change = chain.prior, chain.change
    set_weights(state, change, change.new, prior.K)
    found = misfit(chain.sums, prior, state.w)
    set_weights(state, change, change.old, prior.K)
    return found


@routine
def likelihood_gain(chain: Chain, state: State) -> float:
    """Of the tempered log likelihood, at the change's new weights and the state's position."""
    rows, change = chain.rows, chain.change
    if chain.has_rows:
        view_all(rows)
        found = move_to(rows, state, change, state.frame, change.old, change.new, rows.trial)
    else:
        change.misfit = changed_misfit(chain, state) if change.size else state.misfit
        found = log_likelihood_of_misfit(chain.sums, state, change.misfit)
    return state.heat * (found - state.frame.log_likelihood)


@routine
def accept_change(chain: Chain, state: State) -> None:
    """After `likelihood_gain`."""
    change = chain.change
    if chain.has_rows:
        commit(chain.rows, state, change, chain.rows.trial, change.new)
    else:
        set_weights(state, change, change.new, chain.prior.K)
        state.misfit = change.misfit
        state.frame.log_likelihood = log_likelihood_of_misfit(chain.sums, state, state.misfit)
