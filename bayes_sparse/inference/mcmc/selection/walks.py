"""Which random walks a chain makes in its hyperparameters."""

import numpy as np

from bayes_sparse.inference.mcmc.selection.kernel import records
from bayes_sparse.inference.mcmc.selection.target import Target

# A step of a random walk gives about a quarter of an independent draw. One that leaves the
# likelihood alone costs next to nothing, so it is made that often.
ROUNDS = 4


def walks_record(target: Target, by_rows: bool, has_rows: bool, is_tempered: bool) -> records.Walks:
    """`by_rows` says whether the rows propose moves, and `has_rows` whether they are read."""
    H, blocks = len(target.position), target.model.terms
    cheap = 1 if is_tempered else ROUNDS  # Tempering's swaps move the hyperparameters too.
    costly = cheap if not has_rows else -(-cheap // 2)
    none, every = np.zeros(len(blocks), int), np.ones(len(blocks), int)
    walks = []  # Each one's rounds, direction, stretched blocks, and whether the rows notice.
    for direction, moves_likelihood in zip(np.eye(H), target.moves_likelihood, strict=True):
        if not moves_likelihood:
            walks.append((cheap, direction, none, False))
        elif has_rows or target.is_gaussian:  # An expansion says nothing of its own parameters.
            walks.append((costly, direction, none, True))
    widest = int(np.bincount(target.features["block_of"]).argmax())
    if by_rows:
        walks.append((1, np.zeros(H), every, True))
    for b in range(len(blocks)):
        is_loose = b in target.model.scaled_terms or (b == widest and (by_rows or not has_rows))
        if is_loose and (direction := target.stretch_direction(b)).any():
            is_whole = by_rows and not (b in target.model.scaled_terms or target.is_gaussian)
            stretches = every if is_whole else np.arange(len(blocks)) == b
            walks.append((costly, direction, stretches, True))
    in_order = [walk[1:] for round in range(ROUNDS) for walk in walks if round < walk[0]]
    directions, stretched, moves_rows = zip(*in_order, strict=True) if in_order else ([], [], [])
    return records.Walks(
        size=len(in_order),
        direction=directions,
        stretches=stretched,
        moves_likelihood=moves_rows,
        old_position=np.zeros(H),
        old_derived=np.zeros(len(target.derive.outputs)),
        **{name: np.zeros(len(blocks)) for name in ("n_features", "n_weights", "squares")},
    )
