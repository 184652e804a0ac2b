"""The GAMP estimators on a real cluster of worker processes."""

import os
import signal
from itertools import count

import numpy as np
import pytest
from scipy import sparse

import bayes_sparse as bs
from bayes_sparse import models as m
from bayes_sparse.inference.gamp.parallel import ParallelGAMP
from bayes_sparse.structure.observations import Observations
from tests.glm_problems import planted

dask, da = pytest.importorskip("dask"), pytest.importorskip("dask.array")
pytestmark = pytest.mark.usefixtures("dask_client")
PRIOR = m.BernoulliGaussian(0.1, 1.0)


def made_on_a_worker(seed, client_process):
    assert os.getpid() != client_process
    return planted(300, seed=seed)[0]


@pytest.fixture
def remote():
    """A Dask array whose blocks refuse to be made in this process, its local copy, and labels."""
    blocks = [dask.delayed(made_on_a_worker)(seed, os.getpid()) for seed in range(4)]
    X, y = (
        np.concatenate(parts)
        for parts in zip(*(planted(300, seed=k) for k in range(4)), strict=True)
    )
    return da.concatenate([da.from_delayed(block, (300, 30), float) for block in blocks]), X, y


@pytest.mark.parametrize(("engine", "used"), [("gamp", "gamp"), ("auto", "gibbs")])
def test_the_answer_is_the_local_one_and_the_matrix_stays_on_the_workers(
    remote, dask_client, monkeypatch, engine, used
):
    array, X, y = remote
    received, gather = [], dask_client.gather

    def matrix_rows(value):
        if isinstance(value, list | tuple):
            return sum(map(matrix_rows, value))
        return len(value) if isinstance(value, np.ndarray) and value.shape[1:] == (30,) else 0

    def watched(*args, **kwargs):
        result = gather(*args, **kwargs)
        received.append(matrix_rows(result))
        return result

    monkeypatch.setattr(dask_client, "gather", watched)
    spread, local = (bs.GAMPClassifier(engine=engine).fit(data, y) for data in (array, X))
    assert spread.converged_
    assert spread.engine_ == used
    assert 0 < sum(received) < len(X) / 4  # A sample, to find correlated features.
    assert np.abs(spread.predict_proba(array) - local.predict_proba(X)).mean() < 0.01


@pytest.mark.parametrize(
    ("engine", "owner", "method"), [("gamp", ParallelGAMP, "step"), ("auto", Observations, "sums")]
)
def test_a_worker_killed_during_a_fit_changes_nothing(
    remote, dask_client, monkeypatch, engine, owner, method
):
    array, _, y = remote
    model = bs.GAMPClassifier(PRIOR, engine=engine)
    expected = model.fit(array, y).coef_
    original, calls, killed = getattr(owner, method), count(1), []

    def sabotaged(*arguments):
        if next(calls) == 2:
            holder = max(dask_client.has_what().items(), key=lambda item: len(item[1]))[0]
            killed.append(dask_client.run(os.getpid)[holder])
            os.kill(killed[0], getattr(signal, "SIGKILL", signal.SIGTERM))
        return original(*arguments)

    monkeypatch.setattr(owner, method, sabotaged)
    np.testing.assert_array_equal(model.fit(array, y).coef_, expected)
    assert len(killed) == 1
    dask_client.wait_for_workers(2, timeout=120)


def test_the_sampler_by_name_gathers_the_rows_and_makes_the_local_draws(remote):
    array, X, y = remote
    spread, local = (bs.GAMPClassifier(engine="gibbs").fit(data, y) for data in (array, X))
    np.testing.assert_array_equal(spread.coef_, local.coef_)


@pytest.mark.parametrize("likelihood", ["gaussian", "poisson"])
def test_near_copies_share_their_probability_as_they_do_locally(likelihood):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 10))
    X[:, :3] = X[:, :1] + 0.017 * rng.normal(size=(2000, 3))
    score = 0.3 * X[:, 0]
    y = score + rng.normal(size=2000) if likelihood == "gaussian" else rng.poisson(np.exp(score))
    spread, local = (
        bs.GAMPRegressor(likelihood=likelihood).fit(data, y)
        for data in (da.from_array(X, chunks=(500, 10)), X)
    )
    assert [members.tolist() for members in spread.credible_sets_] == [[0, 1, 2]]
    np.testing.assert_allclose(
        spread.inclusion_probability_, local.inclusion_probability_, atol=0.12
    )
    np.testing.assert_allclose(spread.coef_std_[:3], local.coef_std_[:3], rtol=0.25)


@pytest.mark.slow
def test_many_classes_with_groups():
    rng = np.random.default_rng(0)
    X, groups = rng.normal(size=(600, 12)), np.arange(600) // 20
    y = (X[:, :3] + rng.gumbel(size=(600, 3)) / 2).argmax(axis=1)
    spread, local = (
        bs.GAMPClassifier(engine="gamp").fit(data, y, groups=groups)
        for data in (da.from_array(X, chunks=(300, 12)), X)
    )
    assert spread.converged_
    np.testing.assert_array_equal(spread.get_support(indices=True), [0, 1, 2])
    assert np.abs(spread.predict_proba(X) - local.predict_proba(X)).mean() < 0.01


@pytest.mark.parametrize("likelihood", ["poisson", "negative-binomial"])
@pytest.mark.slow
def test_counts_with_groups_and_offsets(likelihood):
    rng = np.random.default_rng(0)
    X, offset = rng.normal(size=(600, 12)), rng.normal(0, 0.5, 600)
    y = rng.poisson(np.exp(1 + X[:, :2] @ [0.5, -0.4] + offset))
    given = {"offset": offset, "groups": np.arange(600) // 20}
    spread, local = (
        bs.GAMPRegressor(likelihood=likelihood, engine="gamp").fit(data, y, **given)
        for data in (da.from_array(X, chunks=(300, 12)), X)
    )
    assert spread.converged_
    np.testing.assert_allclose(spread.coef_[:2], [0.5, -0.4], atol=0.05)
    np.testing.assert_allclose(spread.coef_, local.coef_, atol=0.01)


def test_regression_on_sparse_blocks():
    rng = np.random.default_rng(0)
    X = sparse.csr_matrix(rng.poisson(0.3, (600, 40)))
    y = X[:, :3] @ [2.0, -1, 1] + rng.normal(size=600)
    spread = bs.GAMPRegressor().fit(da.from_array(X, chunks=(200, 40), asarray=False), y)
    np.testing.assert_allclose(spread.coef_, bs.GAMPRegressor().fit(X, y).coef_, atol=0.02)


def test_bad_input_is_named():
    X, y = planted()
    with pytest.raises(ValueError, match="run GAMP only"):
        bs.GAMPClassifier(engine="ep").fit(da.from_array(X), y)
    X[7, 7] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        bs.GAMPClassifier().fit(da.from_array(X, chunks=(50, 10)), y)
