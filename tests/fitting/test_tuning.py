"""GAMP's tuning, where it has gone wrong: separable classes, and data too large for many folds."""

import pytest
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss

import bayes_sparse as bs
from bayes_sparse.fitting import tuning
from tests.glm_problems import planted


@pytest.mark.filterwarnings("ignore:Leading features")
def test_the_joint_model_settles_at_a_finite_scale_on_separable_classes():
    X, y = load_digits(return_X_y=True)
    model = bs.GAMPClassifier(engine="gamp").fit(X[::3], y[::3])
    assert model.converged_
    assert model.prior_[0].slab_scale < 20
    assert log_loss(y[1::3], model.predict_proba(X[1::3])) < 0.2


def test_two_folds_of_many_rows_choose_a_penalty_next_to_that_of_five(monkeypatch):
    X, y = planted(3000)
    model = bs.GAMPClassifier("laplace", "logistic", mode="max-sum", tuning="cv")
    of_five = model.fit(X, y).prior_.rate
    monkeypatch.setattr(tuning, "MANY_ROWS", len(y))
    assert 0.49 < model.fit(X, y).prior_.rate / of_five < 2.01  # The grid's step is 2.
