"""A chain's iterations: every move at every temperature, then swaps between them (Geyer 1991).

Each move is compiled on its own and called by address, so a fit compiles only those that it makes.
"""

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.jit import entry_point, routine
from bayes_sparse._runtime.structs import call_at
from bayes_sparse.inference.mcmc.random import accepts
from bayes_sparse.inference.mcmc.selection.kernel.likelihood import log_likelihood_of_misfit, misfit
from bayes_sparse.inference.mcmc.selection.kernel.prior import derive
from bayes_sparse.inference.mcmc.selection.kernel.records import (
    ChainRecord,
    Replica,
    chain_at,
    state_at,
)
from bayes_sparse.inference.mcmc.selection.kernel.rows import rebuild

REBUILD_EVERY = 32  # Iterations, after which the rounding errors of updates are dropped.


@routine
def _refresh(chain: ChainRecord, state: Replica) -> None:
    derive(chain.prior, state)
    if chain.has_rows:
        rebuild(chain.rows, chain.prior, state, chain.change)
    else:
        state.misfit = misfit(chain.sums, chain.prior, state.w)
        state.frame.log_likelihood = log_likelihood_of_misfit(chain.sums, state, state.misfit)


@routine
def _iterate(chain: ChainRecord) -> None:
    states = chain.states
    for level in range(chain.n_levels):
        state = state_at(states[level])
        if chain.iteration % REBUILD_EVERY == 0:
            _refresh(chain, state)
        first = chain.n_row_moves if chain.iteration % chain.rows_every else 0
        for move in range(first, chain.n_moves):
            call_at(chain.moves[move], chain, state)
    for level in range(chain.iteration % 2, chain.n_levels - 1, 2):
        cold, hot = state_at(states[level]), state_at(states[level + 1])
        lead = hot.frame.log_likelihood - cold.frame.log_likelihood
        beta_cold, beta_hot = cold.inverse_temperature, hot.inverse_temperature
        if accepts(chain.rng, (beta_cold - beta_hot) * lead):
            states[level], states[level + 1] = states[level + 1], states[level]
            cold.steps, hot.steps = hot.steps, cold.steps
            cold.inverse_temperature, hot.inverse_temperature = beta_hot, beta_cold
            cold.level, hot.level = hot.level, cold.level
    chain.iteration += 1
    chain.adapting += chain.adapting > 0


@entry_point
def sample(address: int, draws: int, thin: int, ends: Array, places: Array, values: Array) -> int:
    """Write draws as the rows of a CSR matrix: the weights, the position, the log likelihood.

    Returns how many, which is fewer than `draws` if `values` may not hold another.
    """
    chain, used = chain_at(address), 0
    prior = chain.prior
    size, H = prior.n_columns * prior.K, prior.n_hyperparameters
    for row in range(draws):
        if used + size + H + 1 > len(values):
            return row
        for _ in range(thin):
            _iterate(chain)
        state = state_at(chain.states[0])
        for a in range(state.n_active):
            f = state.active[a]
            for e in range(prior.first[f] * prior.K, prior.first[f + 1] * prior.K):
                places[used], values[used], used = e, state.w[e], used + 1
        for k in range(H):
            places[used], values[used], used = size + k, state.position[k], used + 1
        places[used], values[used], used = size + H, state.frame.log_likelihood, used + 1
        ends[row + 1] = used
    return draws
