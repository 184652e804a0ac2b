"""Step sizes, which the warm-up moves toward a rate of acceptance."""

import math

from bayes_sparse._runtime.jit import routine
from bayes_sparse._runtime.structs import Ints
from bayes_sparse.inference.mcmc.random import accepts, uniform
from bayes_sparse.inference.mcmc.selection.kernel.records import FIRST_WALK, Chain, State

# The best rates for a Normal target (Roberts and Rosenthal 2001; Beskos and others 2013), the
# second raised a little, as is usual, for curvature that varies.
WALK_ACCEPTANCE, HAMILTONIAN_ACCEPTANCE = 0.44, 0.75
PATH = 1.8  # In deviations. Draws from a Normal are independent after π/2, and steps are jittered.
MOST_LEAPS = 12  # Beyond this, a shorter path leaves more time for the other moves.


@routine
def step_size(chain: Chain, state: State, kind: int) -> float:
    return chain.steps[state.level * (FIRST_WALK + chain.walks.size) + kind]


@routine
def accepts_and_tunes(
    chain: Chain, state: State, log_ratio: float, kind: int, goal: float, longest: float
) -> bool:
    accepted = accepts(chain.rng, log_ratio)
    if chain.adaptation:
        k = state.level * (FIRST_WALK + chain.walks.size) + kind
        chain.steps[k] = min(
            chain.steps[k] * math.exp(chain.adaptation * (accepted - goal)), longest
        )
    return accepted


@routine
def leapfrog_plan(rng: Ints, longest: float) -> tuple[int, float]:
    """How many leaps, and their length. Some are much shorter, to escape high curvature."""
    leaps = int(min(math.ceil(PATH / longest), MOST_LEAPS))
    return leaps, min(longest, PATH / leaps) * (1 - 0.7 * uniform(rng) ** 2)
