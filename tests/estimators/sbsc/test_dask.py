import os

import numpy as np
import pytest
from sklearn.datasets import load_digits

import bayes_sparse as bs

da = pytest.importorskip("dask.array")
X, y = (part[:600] for part in load_digits(return_X_y=True))
OPTIONS = {"n_atoms": 20, "noise": 0.01}


def only_on_workers(array, chunks):
    """A Dask array whose blocks cannot be computed in this process."""
    client = os.getpid()

    def arrive(values):
        assert os.getpid() != client or len(values) == 0, "rows reached the client"
        return values

    return da.from_array(array, chunks).map_blocks(arrive, meta=np.empty((0, 0)))


@pytest.mark.parametrize("options", [{"n_atoms": 20}, {**OPTIONS, "init": "shared"}])
def test_a_cluster_gives_the_local_answer(dask_client, options):
    from distributed import get_task_stream

    local = bs.SBSCClassifier(**options).fit(X, y)
    remote = only_on_workers(X, ((250, 100, 250), (40, 24)))
    with get_task_stream() as stream:
        fit = bs.SBSCClassifier(**options).fit(remote, da.from_array(y, 170))
    assert len({task["worker"] for task in stream.data}) == 2
    assert fit.noise_ == local.noise_
    np.testing.assert_allclose(fit.predict_proba(remote), local.predict_proba(X), atol=1e-5)
    np.testing.assert_array_equal(fit.predict(remote), local.predict(X))
    rebuilt = fit.inverse_transform(fit.transform(remote))
    assert isinstance(rebuilt, da.Array)
    expected = local.inverse_transform(local.transform(X))
    np.testing.assert_allclose(rebuilt.compute(), expected, atol=1e-6)


@pytest.mark.slow
def test_the_client_holds_only_a_small_part_of_the_matrix(dask_client):
    import tracemalloc

    labels = np.arange(60_000) % 6
    remote = da.random.default_rng(0).normal(size=(60_000, 400), chunks=(5000, -1))
    remote += 20 * (da.from_array(labels, 5000)[:, None] == da.arange(400))
    tracemalloc.start()
    try:
        fit = bs.SBSCClassifier(n_atoms=4, noise=0.01, whiten=False, max_iter=1).fit(remote, labels)
        accuracy = fit.score(remote, labels)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert accuracy > 0.99
    assert peak < remote.nbytes / 8


def test_a_dictionary_transforms_on_the_workers(dask_client):
    fit = bs.SparseDictionary(n_atoms=20, max_iter=2).fit(X)
    codes = fit.transform(only_on_workers(X, (200, -1))).compute()
    np.testing.assert_allclose(codes, fit.transform(X), atol=1e-8)


def test_bad_blocks_and_shapes_are_named(dask_client):
    spoiled = X.copy()
    spoiled[450, 3] = np.nan
    with pytest.raises(ValueError, match="X contains NaN"):
        bs.SBSCClassifier(**OPTIONS).fit(da.from_array(spoiled, (200, -1)), y)
    with pytest.raises(ValueError, match="expecting 64 features"):
        bs.SBSCClassifier(**OPTIONS).fit(X, y).predict(da.from_array(X[:, :9]))
