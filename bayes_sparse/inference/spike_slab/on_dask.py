"""A chain whose iterations are made on Dask's workers.

Its state comes back with every slice of draws, so a worker that dies costs one slice. The draws
are those that the chain would make here.
"""

from copy import deepcopy
from typing import Any, TypeAlias

import dask

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.cluster import persisted
from bayes_sparse.inference.spike_slab.chain import GibbsChain
from bayes_sparse.inference.spike_slab.kernel.memory import Replica
from bayes_sparse.inference.spike_slab.target import Target

Fields: TypeAlias = dict[str, Any]
ChainState: TypeAlias = tuple[Fields, list[Fields]]  # The sampler's own fields, and its replicas'.
# Addresses mean nothing in another process, and the tiles are a copy of the matrix.
NOT_SENT = {"interpreter", "hyperparameters", "likelihood", "slabs", "replicas", "tiles"}


def on_workers(target: Target) -> Any:
    """The target, sent once."""
    return persisted([dask.delayed(target, traverse=False)])[0]


class DaskChain(GibbsChain):
    def __init__(self, remote: Any, target: Target, w: Array, included: Array, seed: int) -> None:
        """`remote` is the target `on_workers`."""
        super().__init__(target, w, included, seed)
        self.remote = remote

    def run(self, draws: int, thin: int, adapting: bool) -> tuple[Matrix, float]:
        state = dask.delayed(_state_of(self), traverse=False)
        state, found = dask.delayed(_run)(self.remote, state, draws, thin, adapting).compute()
        _restore(self, state)
        return found


def _run(
    target: Target, state: ChainState, *arguments: Any
) -> tuple[ChainState, tuple[Matrix, float]]:
    fields, replicas = state
    chain = GibbsChain(target, replicas[0]["w"], replicas[0]["included"], 0)
    _restore(chain, state)
    if (tiles := target.tiles_in(fields["order"])) is not None:
        chain.memory.tiles = tiles
    found = chain.run(*arguments)
    return _state_of(chain), found


def _state_of(chain: GibbsChain) -> ChainState:
    shared = NOT_SENT | chain.target.arrays.keys()
    own = {name: value for name, value in chain.memory.fields().items() if name not in shared}
    return own, [replica.fields() for replica in chain.replicas]


def _restore(chain: GibbsChain, state: ChainState) -> None:
    fields, replicas = deepcopy(state)  # Dask may run a task again from the same inputs.
    chain.replicas = [Replica(**each) for each in replicas]
    for name, value in (fields | {"replicas": [each.address for each in chain.replicas]}).items():
        setattr(chain.memory, name, value)
