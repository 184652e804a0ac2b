"""`weighted_lasso` against SPAMS, on the problems that SBSC's EM poses."""

from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse

import bayes_sparse as bs
from bayes_sparse._runtime.arrays import Array
from benchmarks import datasets, spams_sbsc
from benchmarks.harness import table, timed, with_peak_memory

NOISES = (0.0009, 0.00049, 0.00013)  # They give about 10, 15 and 37 non-zeros.
EQUAL_WEIGHTS = (0.225, 0.127, 0.0185)  # So do these.
ROUNDS = 5


def problem(X: Array, level: float, equal: bool) -> tuple[Array, Array, Array]:
    """The atoms and weights after a few EM rounds, and the last round's codes."""
    atoms, codes = X[np.random.default_rng(0).permutation(len(X))[:256]], None
    weights = np.full(256, level if equal else 120 * level)
    for _ in range(ROUNDS):
        codes = bs.weighted_lasso(X, atoms, weights, warm_start=codes)
        atoms = spams_sbsc.updated_atoms(X, sparse.csr_matrix(codes), atoms)
        weights = weights if equal else spams_sbsc.paper_weights(codes, level)
    return atoms, weights, codes


def compare(X: Array, level: float, equal: bool) -> tuple[list[str], float]:
    """A row of the table, and the most by which our objective exceeds SPAMS's."""
    atoms, weights, last = problem(X, level, equal)
    solve = partial(bs.weighted_lasso, X, atoms, weights)

    def objective(codes: Array) -> Array:
        return np.sum((X - codes @ atoms) ** 2, axis=1) + np.abs(codes) @ weights

    cold, codes = timed(solve, 9)
    warm, warm_codes = timed(partial(solve, warm_start=last), 9)
    peer, peer_codes = timed(partial(spams_sbsc.weighted_lasso, X, atoms, weights), 3)
    product, _ = timed(lambda: [len(block @ atoms.T) for block in np.array_split(X, 28)], 9)
    ours = np.maximum(objective(codes), objective(warm_codes))
    row = [f"{np.count_nonzero(codes) / len(X):.0f}{'=' * equal}", f"{1e6 * peer / len(X):.0f}"]
    row += [f"**{peer / cold:.1f}×**", f"**{peer / warm:.1f}×**", f"{peer / product:.0f}×"]
    return row, np.max(ours - objective(peer_codes.toarray()))


def run(data: Path) -> str:
    X = bs.SIFTFeatures().transform(datasets.usps(data, "train")[0])
    levels = [(noise, False) for noise in NOISES] + [(weight, True) for weight in EQUAL_WEIGHTS]
    rows, excesses = zip(*(compare(X, *level) for level in levels), strict=True)
    solve = partial(bs.weighted_lasso, X, *problem(X, NOISES[1], False)[:2])
    memory, codes = with_peak_memory(solve)
    return (
        f"{len(X)} USPS SIFT features and 256 atoms after {ROUNDS} EM rounds, against SPAMS's "
        "`lassoWeighted`; = marks equal weights. Warm starts from the previous round's codes. The "
        "limit counts only the product of signals and atoms.\n\n"
        f"{table(['Non-zeros', 'SPAMS, µs', 'Cold', 'Warm', 'Limit'], rows)}\n\n"
        f"Our objective exceeds SPAMS's by {max(excesses):.0e} at most. Peak memory is "
        f"{memory / 2**20:.0f} MiB, of which the codes are {codes.nbytes / 2**20:.0f}."
    )
