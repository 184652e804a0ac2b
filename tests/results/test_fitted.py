"""A fit is one record, which needs no estimator."""

import subprocess
import sys

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError

import bayes_sparse as bs
from bayes_sparse._runtime.wording import Vocabulary, speaking

X = np.random.default_rng(0).normal(size=(200, 3))


def test_the_code_that_predicts_is_light_to_import():
    program = (
        "import sys, bayes_sparse.results.prediction, bayes_sparse.results.survival\n"
        "print(sorted(sys.modules.keys() & {'numba', 'sklearn', 'jax'}))"
    )
    run = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    assert run.stdout.strip() == "[]"


def test_a_fit_that_fails_leaves_no_earlier_answer():
    model = bs.GAMPRegressor(engine="ep").fit(X[:, 1:], X[:, 0] + X[:, 1])
    with pytest.raises(ValueError, match="NaN"):
        model.fit(X, np.full(len(X), np.nan))
    assert not hasattr(model, "coef_")
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_a_saved_doubt_is_worded_for_whoever_reads_it(tmp_path):
    class Flags(Vocabulary):
        def option(self, name, value=None):
            return f"--{name} {value}"

    with pytest.warns(bs.ApproximationWarning, match=r"curved.*smooth=\[0\]"):
        bs.save(bs.GAMPRegressor().fit(X[:, :2], X[:, 0] ** 2 + X[:, 2]), tmp_path / "model")
    with speaking(Flags()):
        assert "--smooth [0]" in " ".join(bs.load(tmp_path / "model").doubts_)
