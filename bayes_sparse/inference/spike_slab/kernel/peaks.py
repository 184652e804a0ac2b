"""Finding a slab's narrow peak at 0, such as a mixture's narrowest part.

The stand-in has the width of the whole slab, so its moves neither enter nor leave such a peak.
The walk of single weights proposes it on purpose, and the glide keeps out of it.
"""

import math

from bayes_sparse._runtime.jit import routine
from bayes_sparse._runtime.structs import Floats
from bayes_sparse.inference.spike_slab.kernel.basics import LOG_SQRT_2PI, log_slab, slab_variance
from bayes_sparse.inference.spike_slab.kernel.memory import Replica, Sampler

NARROW = 0.1  # Of the slab's deviation. The other moves reach a wider peak.
REACH = 4.0  # In the peak's widths. Beyond, its steep sides no longer upset a Hamiltonian step.


@routine
def peak_width(t: Sampler, s: Replica, j: int) -> float:
    """The deviation of a Normal as high at 0 as column j's slab, or 0 if that is not narrow."""
    width = math.exp(-log_slab(t, s, j, 0.0) - LOG_SQRT_2PI)
    return width if width**2 < NARROW**2 * slab_variance(t, s, t.feature_of[j]) else 0.0


@routine
def is_in_peak(t: Sampler, s: Replica, j: int, w: Floats) -> bool:
    """Whether any of w, as column j's K weights, lies in a narrow peak of its slab."""
    if not t.slabs[t.prior_of[t.feature_of[j]]]:
        return False
    nearest = math.inf
    for k in range(t.K):
        nearest = min(nearest, abs(w[k]))
    return nearest < REACH * peak_width(t, s, j)


@routine
def normal_density(x: float, deviation: float) -> float:
    return math.exp(-0.5 * (x / deviation) ** 2 - LOG_SQRT_2PI) / deviation
