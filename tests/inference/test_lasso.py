import multiprocessing
import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse
from sklearn.linear_model import Lasso

import bayes_sparse as bs
from bayes_sparse.inference.coding import lasso


def problem(kind, seed=0, n_atoms=40, n_features=12):
    rng = np.random.default_rng(seed)
    D, X = rng.normal(size=(n_atoms, n_features)), rng.normal(size=(30, n_features))
    weights, half = rng.uniform(0.2, 2, n_atoms), n_atoms // 2
    match kind:
        case "duplicates":
            D[half:] = D[:half] * rng.choice([-1, 1], (half, 1))
            weights[half::2] = weights[:half:2]
        case "near duplicates":
            D[half:] = D[:half] + 10.0 ** rng.uniform(-12, -3, (half, 1)) * D[half:]
            weights[:] = 0.1
        case "coherent":
            D, X = 1 + 0.05 * D, 1 + 0.05 * X
            weights /= 1000
        case "low rank":
            D = D[:, :3] @ D[:3]
        case "tiny weights":
            weights *= 1e-7
        case "some free atoms":
            weights[::3] = 0
        case "zero atoms and signals":
            D[::4], X[::5] = 0, 0
        case "ties":
            D, X, weights = np.sign(D), np.round(X), np.ones(n_atoms)
        case "unequal lengths":
            D *= 10.0 ** rng.uniform(-3, 3, (n_atoms, 1))
        case "weights by signal":
            weights = rng.uniform(0.1, 3, (len(X), n_atoms))
    return X, D, weights


KINDS = [
    "plain",
    "duplicates",
    "near duplicates",
    "coherent",
    "low rank",
    "tiny weights",
    "some free atoms",
    "zero atoms and signals",
    "ties",
    "unequal lengths",
    "weights by signal",
]


def assert_optimal(X, D, weights, codes):
    assert np.any(codes)
    slope = 2 * (X - codes @ D) @ D.T
    violation = np.where(codes != 0, abs(slope - weights * np.sign(codes)), abs(slope) - weights)
    assert np.all(violation <= 1e-9 * np.linalg.norm(D, axis=1) * np.abs(X).max())


@pytest.mark.parametrize("kind", KINDS)
def test_codes_meet_the_optimality_conditions_from_any_start(kind):
    for seed, size in enumerate([(40, 12), (130, 33), (8, 20), (64, 3), (200, 70)]):
        X, D, weights = problem(kind, seed, *size)
        codes = bs.weighted_lasso(X, D, weights)
        assert_optimal(X, D, weights, codes)
        junk = np.random.default_rng(seed).normal(size=codes.shape)
        for start in (codes, -codes, codes[::-1], junk, 1e9 * junk):
            assert_optimal(X, D, weights, bs.weighted_lasso(X, D, weights, warm_start=start))


def test_the_jax_backend_is_the_compiled_solver():
    X, D, weights = problem(KINDS[0], n_atoms=60, n_features=24)
    codes = bs.weighted_lasso(X, D, weights, backend="jax")
    np.testing.assert_array_equal(codes, bs.weighted_lasso(X, D, weights))


def test_codes_match_coordinate_descent():
    X, D, weights = problem("plain")
    peer = Lasso(alpha=1 / (2 * X.shape[1]), fit_intercept=False, tol=1e-14, max_iter=10**6)
    expected = peer.fit(D.T / weights, X.T).coef_ / weights
    assert np.count_nonzero(expected) > 100
    np.testing.assert_allclose(bs.weighted_lasso(X, D, weights), expected, atol=1e-8)


def test_any_layout_gives_the_same_codes_and_is_not_written_to():
    X, D, weights = problem("plain")
    X, D = np.round(3 * X), np.round(3 * D)
    expected = bs.weighted_lasso(X, D, weights)
    start = np.asfortranarray(expected)
    for array in (X, D, weights, start):
        array.flags.writeable = False
    for form in (X.astype(np.int8), X.astype("f4"), np.asfortranarray(X), sparse.coo_matrix(X)):
        codes = bs.weighted_lasso(form, D.astype(int), list(weights), warm_start=start)
        np.testing.assert_allclose(codes, expected, atol=1e-10)
    np.testing.assert_allclose(bs.weighted_lasso(X[3], D, weights), expected[3], atol=1e-10)
    assert bs.weighted_lasso(X[:0], D, 1.0).shape == (0, len(D))


@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_codes_scale_with_the_signals(scale):
    X, D, weights = problem("plain")
    codes = bs.weighted_lasso(scale * X, D, scale * weights)
    np.testing.assert_allclose(codes / scale, bs.weighted_lasso(X, D, weights), atol=1e-10)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"X": np.full((2, 12), np.nan)}, "X contains NaN"),
        ({"dictionary": np.full((40, 12), -np.inf)}, "dictionary contains infinity"),
        ({"weights": np.nan}, "weights contains NaN"),
        ({"weights": -1.0}, "negative"),
        ({"weights": np.ones(3)}, r"weights has shape \(3,\)"),
        ({"X": np.ones((2, 5))}, "5 features"),
        ({"X": np.ones((2, 12)) * 1j}, "complex"),
        ({"X": np.full((2, 12), 1e200)}, "rescale"),
        ({"dictionary": np.ones((0, 12))}, "at least one atom"),
        ({"dictionary": np.ones((20_000, 12)), "weights": 1.0}, "limit"),
        ({"warm_start": np.ones((2, 2))}, "warm_start has shape"),
        ({"backend": "cuda"}, "backend"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_bad_input_is_named_before_the_kernel_runs(change, cause, monkeypatch):
    monkeypatch.setattr(lasso, "solve_rows", None)
    arguments = dict(zip(("X", "dictionary", "weights"), problem("plain"), strict=True))
    with pytest.raises(ValueError, match=cause):
        bs.weighted_lasso(**arguments | change)


@settings(max_examples=300)
@given(st.data(), st.integers(1, 9), st.integers(1, 5), st.sampled_from([3.0, 1e100, 1e308]))
def test_finite_input_gives_codes_no_worse_than_zero_or_says_why(data, n_atoms, width, size):
    values = st.floats(-size, size)
    X = data.draw(arrays(float, (3, width), elements=values))
    D = data.draw(arrays(float, (n_atoms, width), elements=values))
    weights = data.draw(arrays(float, n_atoms, elements=st.floats(0, size)))
    try:
        codes = bs.weighted_lasso(X, D, weights)
    except (ValueError, bs.ApproximationWarning) as error:
        assert "escale" in str(error) or "linearly dependent" in str(error)
        return
    objective = np.sum((X - codes @ D) ** 2, axis=1) + np.abs(codes) @ weights
    assert np.all(objective <= np.sum(X**2, axis=1) * (1 + 1e-9) + 1e-300)


def test_an_unreachable_optimum_warns():
    D = 1 / (np.arange(30)[:, None] + np.arange(30) + 1.0)  # Hilbert's matrix.
    X = np.random.default_rng(0).normal(size=(20, 30))
    with pytest.warns(bs.ApproximationWarning, match="did not reach its optimum"):
        assert np.isfinite(bs.weighted_lasso(X, D, 0.0)).all()


def test_threads_and_a_forked_child_give_the_same_bits():
    _, D, weights = problem("plain")
    X = np.random.default_rng(1).normal(size=(1500, 12))
    expected = bs.weighted_lasso(X, D, weights)
    with ThreadPoolExecutor(2) as pool:
        for codes in pool.map(lambda n_jobs: bs.weighted_lasso(X, D, weights, n_jobs), [2, -1]):
            np.testing.assert_array_equal(codes, expected)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*fork")  # Python and JAX both advise against it.
        with multiprocessing.get_context("fork").Pool(1) as children:
            codes = children.apply_async(bs.weighted_lasso, (X, D, weights, 2)).get(60)
    np.testing.assert_array_equal(codes, expected)


def test_a_costly_block_is_split_into_short_kernel_calls(monkeypatch):
    rng = np.random.default_rng(0)
    X, D = rng.normal(size=(12, 300)), rng.normal(size=(900, 300))
    firsts, solve_rows = [], lasso.solve_rows
    monkeypatch.setattr(lasso, "solve_rows", lambda *a: firsts.append(a[-2]) or solve_rows(*a))
    assert_optimal(X, D, 1.0, bs.weighted_lasso(X, D, 1.0))
    assert len(firsts) >= 3


def test_a_second_process_compiles_nothing_and_does_not_load_jax():
    bs.weighted_lasso(*problem("plain"))
    program = (
        "import sys, bayes_sparse as bs\n"
        "from bayes_sparse.inference.coding.lasso_kernel import solve_rows\n"
        "assert bs.weighted_lasso([[2.0]], [[1.0]], 1.0) == 1.5\n"
        "assert solve_rows.stats.cache_hits and not solve_rows.stats.cache_misses\n"
        "assert 'jax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True, env=os.environ)
