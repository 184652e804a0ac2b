"""`weighted_lasso` against SPAMS and scikit-learn, on the problems that SBSC's EM poses."""

import warnings
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.decomposition import sparse_encode

import bayes_sparse as bs
from bayes_sparse._runtime.arrays import Array
from benchmarks import datasets, spams_sbsc
from benchmarks.harness import first_call_seconds, table, timed, with_peak_memory

NOISES = (0.0009, 0.00049, 0.00013)  # They give about 10, 15 and 37 non-zeros.
EQUAL_WEIGHTS = (0.225, 0.127, 0.0185)  # So do these.
ROUNDS = 5
SLOW_PEER_ROWS = 200


def problem(X: Array, level: float, equal: bool) -> tuple[Array, Array, Array]:
    """The atoms and weights after a few EM rounds, and the last round's codes."""
    atoms, codes = X[np.random.default_rng(0).permutation(len(X))[:256]], None
    weights = np.full(256, level if equal else 120 * level)
    for _ in range(ROUNDS):
        codes = bs.weighted_lasso(X, atoms, weights, warm_start=codes)
        atoms = spams_sbsc.updated_atoms(X, sparse.csr_matrix(codes), atoms)
        weights = weights if equal else spams_sbsc.paper_weights(codes, level)
    return atoms, weights, codes


def compare(X: Array, level: float, equal: bool) -> list[str]:
    atoms, weights, last = problem(X, level, equal)
    solve = partial(bs.weighted_lasso, X, atoms, weights)

    def objective(codes: Array) -> Array:
        return np.sum((X[: len(codes)] - codes @ atoms) ** 2, axis=1) + np.abs(codes) @ weights

    def scikit_learn() -> Array:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # LARS reports each degenerate step.
            return sparse_encode(X[:SLOW_PEER_ROWS], atoms / weights[:, None], alpha=0.5) / weights

    cold, codes = timed(solve, 7)
    warm, warm_codes = timed(partial(solve, warm_start=last), 7)
    peer, peer_codes = timed(partial(spams_sbsc.weighted_lasso, X, atoms, weights), 3)
    slow, slow_codes = timed(scikit_learn)
    slow *= len(X) / len(slow_codes)
    ours = np.maximum(objective(codes), objective(warm_codes))
    return [
        "equal" if equal else "SBSC's",
        f"{np.count_nonzero(codes) / len(X):.1f}",
        *(f"{1e6 * seconds / len(X):.1f}" for seconds in (cold, warm, peer)),
        f"**{peer / cold:.1f}×**",
        f"**{peer / warm:.1f}×**",
        f"{slow / cold:.0f}×",
        f"{np.max(ours - objective(peer_codes.toarray())):.0e}",
    ]


def run(data: Path) -> str:
    X = bs.SIFTFeatures().transform(datasets.usps(data, "train")[0])
    rows = [compare(X, noise, False) for noise in NOISES]
    rows += [compare(X, weight, True) for weight in EQUAL_WEIGHTS]
    header = ["Weights", "Non-zeros", "Cold, µs", "Warm, µs", "SPAMS, µs", "Cold gain"]
    header += ["Warm gain", "Cold gain on `sparse_encode`", "Worst objective, less SPAMS's"]
    solve = partial(bs.weighted_lasso, X, *problem(X, NOISES[1], False)[:2])
    product, _ = timed(lambda: [block @ X[:256].T for block in np.array_split(X, 28)], 7)
    memory, codes = with_peak_memory(solve)
    solve(backend="jax")
    on_jax, jax_codes = timed(partial(solve, backend="jax"))
    compiling, cached = first_call_seconds(
        "import bayes_sparse as bs", "bs.weighted_lasso([[1.0]], [[1.0]], 1)"
    )
    return (
        f"{len(X)} USPS SIFT features and 256 atoms after {ROUNDS} EM rounds, on one thread; times "
        "are per signal. Warm starts from the previous round's codes. SPAMS is `lassoWeighted`, "
        f"which cannot start warm; scikit-learn was timed on {SLOW_PEER_ROWS} signals.\n\n"
        f"{table(header, rows)}\n\n"
        f"The product of signals and atoms alone takes {1e6 * product / len(X):.1f} µs of each "
        f"time. Peak memory is {memory / 2**20:.0f} MiB, of which the codes are "
        f"{codes.nbytes / 2**20:.0f}. The first call ever takes {compiling:.1f} s to import and "
        f'compile, and a later process {cached:.1f} s. `backend="jax"` on this CPU takes '
        f"{1e6 * on_jax / len(X):.0f} µs on the second row, and its codes differ by at most "
        f"{np.abs(jax_codes - codes).max():.0e}; it is unmeasured on a GPU."
    )
