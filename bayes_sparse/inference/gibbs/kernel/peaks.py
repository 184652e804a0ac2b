"""Moves into and out of a slab's narrow peak at 0, such as a mixture's narrowest part.

The stand-in has the width of the whole slab. It never proposes a weight inside such a peak, and
so a weight that is there can never leave.
"""

import math

from bayes_sparse._runtime.jit import routine
from bayes_sparse.inference.gibbs.kernel.basics import LOG_SQRT_2PI, log_slab, slab_variance
from bayes_sparse.inference.gibbs.kernel.memory import Replica, Sampler

NARROW = 0.1  # Of the slab's deviation. The other moves reach a wider peak.


@routine
def peak_width(t: Sampler, s: Replica, j: int) -> float:
    """The deviation of a Normal as high at 0 as column j's slab, or 0 if that is not narrow."""
    width = math.exp(-log_slab(t, s, j, 0.0) - LOG_SQRT_2PI)
    return width if width**2 < NARROW**2 * slab_variance(t, s, t.feature_of[j]) else 0.0


@routine
def normal_density(x: float, deviation: float) -> float:
    return math.exp(-0.5 * (x / deviation) ** 2 - LOG_SQRT_2PI) / deviation
