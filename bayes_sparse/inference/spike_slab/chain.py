"""One chain of the sampler: its memory, its start, and what it adapts to."""

from typing import Any

import numpy as np
from scipy import sparse

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse.inference.spike_slab.kernel.memory import (
    BLOCK,
    FIRST_HYPERPARAMETER_STEP,
    GLIDING,
    TILE,
    Replica,
    Sampler,
)
from bayes_sparse.inference.spike_slab.kernel.sweep import REBUILD_EVERY, sample
from bayes_sparse.inference.spike_slab.target import Target
from bayes_sparse.symbolic import interpreter

ADAPTATION = 0.2  # Each acceptance or refusal in the warm-up changes a step by about half this.


class GibbsChain:
    def __init__(self, target: Target, w: Array, included: Array, seed: int) -> None:
        """`w` and `included` are the start, by weight and by feature."""
        shared, self.target = target.arrays, target
        M, K, N, H = shared["M"], shared["K"], shared["N"], len(target.position)
        F, widest = len(included), max(BLOCK, np.diff(target.first).max())
        longest = max(widest, min(N, GLIDING))
        self.routines = derived, likelihood, *slabs = target.routines()
        assert derived and likelihood
        frame, n_derived = (3 * K + 1) * M + 1, derived.n_outputs
        sizes = {
            **dict.fromkeys(["old", "new", "mean", "point", "momentum", "chosen"], longest * K),
            **dict.fromkeys(["gathered", "reduced", "trial", "typical"], frame),
            **dict.fromkeys(["chance", "visits", "interest", "exponents", "factors", "odds"], F),
            "root": max(K * widest, longest) * BLOCK,
            "scratch": (1 + BLOCK * ("starts" in shared)) * M + 3 * TILE,
            "rounded": 2 * K * M,
            "pool": N,
            "table": (N + 2) * (N + 1) * target.suits_surrogate,
            "saved": H + n_derived,
        }
        self.memory = Sampler(
            **shared,
            **{name: np.zeros(size) for name, size in sizes.items()},
            interpreter=interpreter.address(),
            hyperparameters=derived.address,
            likelihood=likelihood.address,
            slabs=[slab.address if slab else 0 for slab in slabs],
            random=[seed],
            mass_width=1 if shared["is_local"].mean() > 0.5 else BLOCK,
            steps=np.repeat([1.0, 0.3], [1, FIRST_HYPERPARAMETER_STEP + H - 1]),
        )
        active = np.intersect1d(np.flatnonzero(included), target.spiked)
        start = Replica(
            w=w,
            included=included,
            active=np.resize(active, F),
            n_active=len(active),
            frame=np.zeros(frame),
            position=target.position.copy(),
            derived=np.zeros(n_derived),
        )
        self.replicas = [start]
        self.heat_to(np.ones(1))
        self.width = N * K + H + 1

    @property
    def cold(self) -> Replica:
        return min(self.replicas, key=lambda replica: replica.level)

    def heat_to(self, heats: Array) -> None:
        """Run at these heats from now on, each starting where the chain is."""
        cold, memory = self.cold, self.memory
        arrays = ("w", "included", "active", "frame", "position", "derived")
        self.replicas = [
            Replica(
                **{name: getattr(cold, name).copy() for name in arrays},
                n_active=cold.n_active,
                heat=heat,
                level=level,
            )
            for level, heat in enumerate(heats)
        ]
        memory.replicas, memory.n_levels = (
            np.array([each.address for each in self.replicas]),
            len(heats),
        )
        memory.steps = np.tile(
            memory.steps[: FIRST_HYPERPARAMETER_STEP + len(cold.position)], len(heats)
        )
        memory.iteration = REBUILD_EVERY * -(-memory.iteration // REBUILD_EVERY)

    def focus(self, schedule: dict[str, Any]) -> None:
        """Follow a `Target.schedule` from now on, and forget what was seen under the last."""
        memory = self.memory
        for name, value in schedule.items():
            setattr(memory, name, value)
        for sums in (memory.chance, memory.visits, memory.interest):
            sums[:] = 0

    def run(self, draws: int, thin: int, adapting: bool) -> tuple[Matrix, float]:
        memory, parts = self.memory, []
        memory.adaptation, memory.work = ADAPTATION * adapting, 0.0
        while draws:
            room = self.width + min(draws * self.width, 2**16)
            ends, places, values = (
                np.zeros(draws + 1, np.int32),
                np.empty(room, np.int32),
                np.empty(room),
            )
            made = sample(memory.address, draws, thin, ends, places, values)
            stored = (values[: ends[made]].copy(), places[: ends[made]].copy(), ends[: made + 1])
            parts.append(sparse.csr_array(stored, shape=(made, self.width)))
            draws -= made
        return parts[0] if len(parts) == 1 else sparse.vstack(parts, "csr"), 1e-9 * memory.work
