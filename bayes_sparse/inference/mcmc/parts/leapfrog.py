"""The integrator of Hamiltonian Monte Carlo (Neal 2011), with a unit mass matrix.

A sampler whitens its coordinates by a Normal approximation, and supplies the gradient in those.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from bayes_sparse._runtime.jit import routine
from bayes_sparse._runtime.structs import Floats, Ints, Struct
from bayes_sparse.inference.mcmc.parts.vectors import add_multiple, dot
from bayes_sparse.inference.mcmc.random import fill_normal, uniform

# After a time of π/2 a standard Normal's draw is independent of the last. Going a little further
# makes up for the rejections, which leave it where it was.
PATH_LENGTH = 1.15 * math.pi / 2


class Trajectory(Struct):
    size: int
    position: Floats
    momentum: Floats
    gradient: Floats  # Of the log density, at the position.


def new_trajectory(size: int) -> Trajectory:
    return Trajectory(
        size=size, position=np.zeros(size), momentum=np.zeros(size), gradient=np.zeros(size)
    )


@routine
def plan_path(rng: Ints, step: float, length: float, most_steps: int) -> tuple[int, float]:
    """The number of steps and their size, both jittered so that no path is periodic."""
    # A step that suits the bulk can be too long for a steep tail, so now and then it is cut.
    steps = length / step * (4 if uniform(rng) < 1 / 32 else 1)
    count = int(min(steps, most_steps) + uniform(rng))
    return count, min(length / count, 1.5 * step) * (0.9 + 0.2 * uniform(rng))


@routine
def _half_kick(path: Trajectory, step: float, is_split: bool) -> None:
    # With the tangent in place of step / 2, a split step is exact for a unit Normal of any mean.
    time = math.tan(step / 2) if is_split else step / 2
    add_multiple(path.gradient, time, path.momentum, path.size)
    if is_split:  # The rotation accounts for the standard Normal's gradient, which is −position.
        add_multiple(path.position, time, path.momentum, path.size)


def integrator(move: Callable[..., None], is_split: bool) -> Any:
    """A routine `follow(rng, path, count, step, chain, part)`, returning the kinetic energy lost.

    It draws a momentum, and takes `count` steps from the path's position and gradient. After each,
    `move(chain, part, is_last)` must take the model to the new position and set the gradient.
    `move` is built in because numba does not cache a kernel that passes a function.

    Split HMC (Shahbaba et al. 2014) follows a standard Normal exactly, as a rotation. Only the
    density's departure from that needs small steps, so one or two often give an independent draw.
    """

    def follow(
        rng: Ints, path: Trajectory, count: int, step: float, chain: Any, part: Any
    ) -> float:
        size, position, momentum = path.size, path.position, path.momentum
        cosine, sine = math.cos(step), math.sin(step)
        fill_normal(rng, momentum, size)
        before = 0.5 * dot(momentum, momentum, size)
        for k in range(count):
            _half_kick(path, step, is_split)
            for i in range(size):
                x, p = position[i], momentum[i]
                if is_split:
                    position[i], momentum[i] = cosine * x + sine * p, cosine * p - sine * x
                else:
                    position[i] = x + step * p
            move(chain, part, k == count - 1)
            _half_kick(path, step, is_split)
        return before - 0.5 * dot(momentum, momentum, size)

    follow.__qualname__ = f"follow_{move.__name__}"  # Machine code is linked by name.
    return routine(follow)
