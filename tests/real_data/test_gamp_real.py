import numpy as np
import pytest
from sklearn.metrics import log_loss

import bayes_sparse as bs
from benchmarks.datasets import folds

pytestmark = pytest.mark.filterwarnings("ignore:.*overconfident")


# Limits are just beyond what we measure. The first six tasks are sampled, and theirs leave room for
# the chains, which another processor sends along other paths. Comments give our loss, then ℓ1's.
@pytest.mark.parametrize(
    ("task", "least_accuracy", "most_log_loss"),
    [
        ("heart_scale", 0.83, 0.393),  # 0.389, 0.390
        ("breast cancer", 0.97, 0.082),  # 0.078, 0.097
        ("colon", 0.79, 0.51),  # 0.489, 0.450: the one task that the peer wins.
        ("ALLAML", 0.94, 0.15),  # 0.136, 0.206
        ("Haxby face/house", 0.97, 0.075),  # 0.058, 0.082
        ("Haxby cat/scissors", 0.68, 0.72),  # 0.657, 0.858
        ("BASEHOCK TF-IDF", 0.988, 0.031),  # 0.030, 0.050
        ("BASEHOCK counts", 0.981, 0.045),  # 0.043, 0.078
        ("polarity", 0.763, 0.515),  # 0.513, 0.523
    ],
)
def test_defaults_converge_and_predict_well(data_folder, task, least_accuracy, most_log_loss):
    scores = []
    for fold in folds(data_folder, task):
        model = bs.GAMPClassifier().fit(fold.X_train, fold.y_train, groups=fold.groups)
        assert model.converged_
        loss = log_loss(fold.y_test, model.predict_proba(fold.X_test))
        scores.append((model.score(fold.X_test, fold.y_test), loss))
    accuracy, loss = np.mean(scores, axis=0)
    assert accuracy >= least_accuracy
    assert loss < most_log_loss


# At TF-IDF's sparsity of 0.02 GAMP has several fixed points, and two local seeds differ by 0.019.
@pytest.mark.parametrize(
    ("task", "prior", "limit"),
    [
        ("BASEHOCK TF-IDF", (0.018, 93.0), 0.02),
        ("BASEHOCK counts", (0.19, 1.8), 0.003),
        ("polarity", (0.75, 5.9), 0.002),
        ("polarity", None, 1e-6),  # The default gathers a matrix as small as this.
    ],
)
def test_a_cluster_gives_the_local_probabilities(data_folder, dask_client, task, prior, limit):
    import dask.array as da

    fold = next(folds(data_folder, task))
    options = {"prior": bs.models.BernoulliGaussian(*prior), "engine": "gamp"} if prior else {}
    array = da.from_array(fold.X_train, chunks=(len(fold.y_train) // 4 + 1, -1), asarray=False)
    local, spread = (
        bs.GAMPClassifier(**options).fit(X, fold.y_train) for X in (fold.X_train, array)
    )
    assert spread.converged_
    gaps = spread.predict_proba(fold.X_test) - local.predict_proba(fold.X_test)
    assert np.abs(gaps).mean() < limit
