"""Input that is wrong, or that breaks similar tools."""

import multiprocessing
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import bayes_sparse as bs
from bayes_sparse import models as m
from bayes_sparse.estimators.glm import base as gamp_base
from bayes_sparse.fitting import tuning
from tests.glm_problems import design, planted

X, y = planted()
ENGINES = pytest.mark.parametrize("engine", ["gamp", "ep"])


def with_value(value):
    changed = X.copy()
    changed[3, 4] = value
    return changed


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({"X": with_value(np.nan)}, "NaN"),
        ({"X": sparse.csr_array(with_value(np.inf))}, "infinity"),
        ({"y": np.ones(200)}, "only one class"),
        ({"y": y[1:]}, "inconsistent numbers of samples"),
        ({"sample_weight": y}, "only one class"),
        ({"sample_weight": -np.ones(200)}, "negative"),
        ({"groups": y[1:]}, "groups has shape"),
        ({"X": sparse.csr_array((200, 10**12))}, "TiB of memory"),
    ],
)
def test_bad_data_is_named_before_any_kernel_runs(monkeypatch, data, cause):
    monkeypatch.setattr(gamp_base, "TrainingSet", None)
    with pytest.raises(ValueError, match=cause):
        bs.GAMPClassifier().fit(**({"X": X, "y": y} | data))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"mode": "max-sum"}, "BernoulliGaussian has none"),
        ({"mode": "max-sum", "prior": "laplace", "engine": "ep"}, "no posterior"),
        ({"likelihood": "gaussian"}, "Use GAMPRegressor"),
        ({"prior": "cauchy"}, "prior must be one of"),
        ({"prior": m.BernoulliGaussian([0.1, 0.2])}, "each of the 30"),
        ({"tuning": "grid"}, "tuning must be"),
        ({"always_include": ["age"]}, "neither a column name"),
        ({"fdr": 10}, "between 0 and 1"),
    ],
)
def test_bad_options_are_refused_with_the_reason(options, cause):
    with pytest.raises(ValueError, match=cause):
        bs.GAMPClassifier(**options).fit(X, y)


@ENGINES
def test_a_huge_value_and_a_constant_column(engine):
    extreme = with_value(1e100)
    extreme[:, 9] = 0.1
    model = bs.GAMPClassifier(engine=engine).fit(extreme, y)
    assert model.score(extreme, y) > 0.8
    assert model.coef_[0, 9] == model.inclusion_probability_[0, 9] == 0
    with pytest.raises(ValueError, match=r"Column 4 .* too extreme"):
        model.set_params(standardize=False).fit(sparse.csr_array(extreme), y)


def test_with_no_varying_column_the_base_rate_is_predicted():
    with pytest.warns(bs.ApproximationWarning, match="Every column of X is constant"):
        model = bs.GAMPClassifier().fit(np.ones((100, 3)), np.arange(100) < 20)
    assert model.predict_proba(np.ones((1, 3)))[0, 1] == pytest.approx(0.2, abs=0.04)


@ENGINES
@pytest.mark.filterwarnings("ignore:The effect of 0 is curved")  # That one row does bend it.
def test_a_far_row_with_the_wrong_label(engine):
    far = np.vstack([X, 40 * np.eye(30)[0]])
    model = bs.GAMPClassifier(engine=engine).fit(far, np.append(y, 0))
    assert model.converged_
    assert np.isfinite(model.fitted_.posteriors[0].log_evidence)
    assert model.get_support()[1:3].all()
    robust = bs.GAMPClassifier(likelihood=m.Probit(0.01), engine=engine).fit(far, np.append(y, 0))
    assert robust.score(X, y) > 0.8


@ENGINES
def test_pure_noise_seldom_selects_anything(engine):
    selected = 0
    for seed in range(100):
        rng = np.random.default_rng(seed)
        noise, target = rng.normal(size=(500, 5)), rng.normal(size=500)
        selected += bs.GAMPClassifier(engine=engine).fit(noise, target > 0).get_support().any()
        selected += bs.GAMPRegressor(engine=engine).fit(noise, target).get_support().any()
    assert selected <= 20  # A tenth of the fits.


def test_a_duplicated_column_is_shared_or_named():
    twice = np.column_stack([X, X[:, 0]])
    shared = bs.GAMPClassifier().fit(twice, y)
    assert shared.inclusion_probability_[0, 0] == pytest.approx(
        shared.inclusion_probability_[0, 30], abs=0.01
    )
    assert shared.get_support()[[0, 30]].all()
    assert [group.tolist() for group in shared.feature_groups_] == [[0, 30]]
    with pytest.warns(bs.ApproximationWarning, match=r"duplicate each other.*\[0, 30\]"):
        bs.GAMPClassifier(engine="gamp").fit(twice, y)


@ENGINES
@pytest.mark.filterwarnings("ignore:.*overconfident")
@pytest.mark.parametrize("kind", ["uncentred", "low rank", "correlated", "ill conditioned"])
def test_designs_that_blow_up_textbook_gamp(engine, kind):
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(rng.normal(size=(100, 100)))[0]
    hard = {
        "uncentred": rng.normal(50, 1, (200, 100)),
        "low rank": rng.normal(size=(200, 4)) @ rng.normal(size=(4, 100)),
        "correlated": design(rng, 200, 100, 0.99),
        "ill conditioned": rng.normal(size=(200, 100)) * np.geomspace(1, 1e-8, 100) @ basis,
    }[kind]
    score = hard[:, :3].sum(axis=1)
    labels = score > np.median(score)
    model = bs.GAMPClassifier(engine=engine, standardize=False).fit(hard, labels)
    assert model.converged_
    assert model.score(hard, labels) > 0.9


def test_gamp_warns_of_correlation_and_of_not_converging():
    correlated = design(np.random.default_rng(0), 200, 30, 0.9)
    with pytest.warns(bs.ApproximationWarning, match="strongly correlated") as caught:
        bs.GAMPClassifier(engine="gamp").fit(correlated, correlated[:, 5] + X[:, 0] > 0)
    assert caught[0].filename == __file__
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        model = bs.GAMPClassifier(max_iter=1).fit(X, y)
    assert not model.converged_
    assert np.isfinite(model.predict_proba(X)).all()


def fitted_coefficients(_=None):
    return bs.GAMPClassifier(n_jobs=2).fit(X, y).coef_


@pytest.mark.filterwarnings("ignore:.*fork")
def test_fits_in_threads_and_in_a_forked_child():
    expected = fitted_coefficients()
    with ThreadPoolExecutor(2) as pool:
        for result in pool.map(fitted_coefficients, range(4)):
            np.testing.assert_array_equal(result, expected)
    if "fork" in multiprocessing.get_all_start_methods():
        child = multiprocessing.get_context("fork").Process(
            target=lambda: np.testing.assert_array_equal(fitted_coefficients(), expected),
            daemon=True,
        )
        child.start()
        child.join(60)
        assert child.exitcode == 0


def test_a_second_process_compiles_nothing_and_loads_no_jax():
    fitted_coefficients()
    program = """
import sys
from numba.core import event
from bayes_sparse.fitting import tuning
from tests.glm_problems import planted
import bayes_sparse as bs
with event.install_recorder("numba:run_pass") as passes:
    bs.GAMPClassifier().fit(*planted())
print(len(passes.buffer), "jax" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == [
        "0",
        "False",
    ]


VALUES = st.one_of(
    st.sampled_from([0.0, 1.0]), st.floats(-3, 3), st.floats(allow_nan=False, allow_infinity=False)
)
SETTINGS = st.fixed_dictionaries(
    {
        "engine": st.sampled_from(["auto", "gamp"]),
        "tuning": st.sampled_from(["auto", "em", "loo", "cv"]),
        "standardize": st.booleans(),
        "fit_intercept": st.booleans(),
    }
)
MODELS = st.sampled_from(
    [{}, {"prior": "bernoulli-laplace"}, {"prior": "laplace", "mode": "max-sum"}]
)
EXPLAINED = ("Rescale", "only one class", "Check its units")


@settings(max_examples=100, phases=[Phase.generate])
@given(st.data(), SETTINGS, MODELS, st.booleans(), st.booleans())
def test_any_finite_input_gives_a_finite_fit_or_says_why(data, options, model, compress, regress):
    shape = data.draw(st.tuples(st.integers(1, 9), st.integers(1, 6)))
    values = data.draw(st.sampled_from([VALUES, st.floats(-1e3, 1e3)]))
    matrix = data.draw(arrays(float, shape, elements=values))
    target = data.draw(arrays(float, shape[0], elements=values if regress else st.integers(0, 2)))
    matrix = sparse.csr_array(matrix) if compress else matrix
    estimator = (bs.GAMPRegressor if regress else bs.GAMPClassifier)(
        max_iter=100, **options, **model
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            estimator.fit(matrix, target)
            result = estimator.predict(matrix, True) if regress else estimator.predict_proba(matrix)
        except ValueError as error:
            assert any(words in str(error) for words in EXPLAINED), error
            return
    for values in (result, estimator.coef_, estimator.coef_std_, estimator.intercept_):
        assert np.isfinite(values).all()
    assert estimator.converged_ or any(issubclass(w.category, ConvergenceWarning) for w in caught)


def test_tuning_that_has_not_settled_is_not_called_converged(monkeypatch):
    monkeypatch.setitem(tuning.LEARNING_TOLERANCE, "auto", 0.0)
    with pytest.warns(ConvergenceWarning, match="Tuning did not converge"):
        assert not bs.GAMPClassifier(engine="gamp", max_iter=40).fit(X, y).converged_
