"""Tuning a step size in the warm-up, toward a rate of acceptance (Robbins and Monro 1951).

`adapting` counts the iterations of the present window of the warm-up, and is 0 after it.
"""

import math

from bayes_sparse._runtime.jit import routine
from bayes_sparse.inference.mcmc.parts.leapfrog import PATH_LENGTH

WALK_ACCEPTANCE = 0.44  # The best for a random walk in one dimension (Gelman et al. 1996).
LEAPFROG_ACCEPTANCE = 0.75  # Within the best range, 0.6 to 0.9 (Betancourt et al. 2014).


@routine
def learning_rate(adapting: int) -> float:
    """Below a half, and falling slowly enough that its sum has no bound."""
    return (adapting + 3) ** -0.6 if adapting else 0.0


@routine
def tuned_walk(step: float, adapting: int, acceptance: float) -> float:
    """The next step of a random walk, after one that had this probability of acceptance."""
    return step * math.exp(2 * learning_rate(adapting) * (acceptance - WALK_ACCEPTANCE))


@routine
def tuned_leapfrog(step: float, adapting: int, acceptance: float) -> float:
    """The same for a leapfrog's step, to which the acceptance is about twice as sensitive."""
    tuned = step * math.exp(learning_rate(adapting) * (acceptance - LEAPFROG_ACCEPTANCE))
    return min(tuned, PATH_LENGTH)
