"""The costs that the policy predicts, against the work that the sampler then counts."""

import numpy as np
import pytest
from scipy import sparse

import bayes_sparse as bs
from bayes_sparse.fitting.policy.regression import Sample
from bayes_sparse.fitting.steps import Work


@pytest.mark.parametrize(
    ("rows", "columns", "density", "classes"),
    [
        (2000, 50, 1, 0),
        (300, 3000, 1, 0),
        (300, 3000, 1, 2),
        (3000, 3000, 0.01, 2),
        (500, 40, 1, 8),
    ],
)
def test_an_iteration_costs_about_what_was_predicted(monkeypatch, rows, columns, density, classes):
    ratios, take = [], Work.take

    def noting(work, step):
        before = work.findings
        take(work, step)
        if isinstance(step, Sample) and not before.sampled:
            predicted = step.by_sums * before.sums_iteration
            predicted += before.rows_iteration / step.rows_every if step.rows_every else 0
            after = work.findings
            ratios.append(after.drawing_cost / (4 * after.iterations) / predicted)

    monkeypatch.setattr(Work, "take", noting)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns)) * (rng.random((rows, columns)) < density)
    scores = X[:, :5] @ rng.choice([-0.7, 0.7], (5, max(classes, 1))) / np.sqrt(density)
    scores += rng.gumbel(size=scores.shape)
    X = X if density == 1 else sparse.csr_array(X)
    if classes:
        bs.GAMPClassifier().fit(X, scores.argmax(axis=1))
    else:
        bs.GAMPRegressor().fit(X, rng.normal(X[:, :5].sum(axis=1)))
    assert ratios and 1 / 3 < ratios[0] < 3
