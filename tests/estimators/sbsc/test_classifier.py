import multiprocessing
import signal
import subprocess
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse, stats
from sklearn.datasets import load_digits, make_blobs
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_limits

import bayes_sparse as bs
from bayes_sparse.estimators.sbsc.decision import class_scores

PIXELS, DIGITS = load_digits(return_X_y=True)
X, y, X_TEST, Y_TEST = PIXELS[:1000:2], DIGITS[:1000:2], PIXELS[1:1000:2], DIGITS[1:1000:2]
PAPER = {"init": "shared", "decision": "paper", "whiten": False, "beta_0": 0.01, "n_atoms": 40}


@pytest.fixture(scope="module")
def model():
    return bs.SBSCClassifier().fit(X, y)


def quick_fit(n_jobs=None):
    return bs.SBSCClassifier(noise=0.01, n_jobs=n_jobs).fit(X, y).predict_proba(X_TEST)


@parametrize_with_checks([bs.SBSCClassifier(), bs.SBSCClassifier("l1", 20, 0.01, decision="paper")])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_defaults_are_accurate_and_calibrated(model):
    probabilities = model.predict_proba(X_TEST)
    assert model.score(X_TEST, Y_TEST) > 0.97
    assert log_loss(Y_TEST, probabilities) < 0.08
    assert probabilities.max(axis=1).mean() == pytest.approx(model.score(X_TEST, Y_TEST), abs=0.02)
    assert model.noise_ == model.tuning_["noise"][0]


def test_labels_that_mean_nothing_get_no_confidence():
    shuffled = np.random.default_rng(0).permutation(len(y)) % 2
    probabilities = bs.SBSCClassifier().fit(X, shuffled).predict_proba(X_TEST)
    assert probabilities.max(axis=1).mean() < 0.6


@pytest.mark.parametrize(
    "options",
    [
        {"coder": "l1"},
        {"coder": "reweighted"},
        {"e_step": "full"},
        {"decision": "residual"},
        {"whiten": False},
        {**PAPER, "coder": "l1", "noise": 0.00075},
        {**PAPER, "coder": "reweighted", "noise": 0.001},
        {**PAPER, "noise": 0.0005},
        {"init": "shared", "n_atoms": 40},
    ],
)
def test_every_variant_classifies(options):
    variant = bs.SBSCClassifier(**options).fit(X, y)
    assert variant.score(X_TEST, Y_TEST) > 0.93
    assert hasattr(variant, "predict_proba") == ("decision" not in options)


@pytest.mark.parametrize("decision", ["paper", "residual"])
def test_the_fixed_rules_are_the_papers_equations(decision):
    unit, unit_test = (A / np.linalg.norm(A, axis=1, keepdims=True) for A in (X, X_TEST))
    fit = bs.SBSCClassifier(**PAPER | {"decision": decision}, noise=0.0005).fit(unit, y)
    for c, (atoms, rates) in enumerate(zip(fit.dictionaries_, fit.rates_, strict=True)):
        codes = bs.weighted_lasso(unit_test, atoms, 0.001 * rates)
        cost = np.sum((unit_test - codes @ atoms) ** 2, axis=1)
        cost += abs(codes) @ (0.001 * rates) * (decision == "paper")
        np.testing.assert_allclose(np.exp(-fit.decision_function(unit_test[:9])[:, c]), cost[:9])


def test_each_class_exposes_its_gamma_posterior():
    fit = bs.SBSCClassifier(e_step="full", alpha=3.0, noise=0.002, decision="paper").fit(X, y)
    for posterior, rates, n in zip(fit.rate_posteriors_, fit.rates_, np.bincount(y), strict=True):
        np.testing.assert_allclose(posterior.mean(), rates)
        np.testing.assert_allclose(posterior.mean() ** 2 / posterior.var(), 3 + n)


@pytest.mark.slow
def test_codes_have_error_bars_that_the_sampler_confirms(model):
    mean, deviation = model.transform(X_TEST[:20], return_std=True)
    rebuilt = model.inverse_transform(mean)
    assert np.mean((rebuilt - X_TEST[:20]) ** 2) < 0.2 * X.var(axis=0).mean()
    label = model.predict(X_TEST[:1])[0]
    own = model.predict(X_TEST[:20]) == label
    alone = model.encode(X_TEST[:20][own], label, return_std=True)[1]
    np.testing.assert_allclose(alone[0], deviation[0][deviation[0] > 0])
    draws = model.to_arviz(X_TEST[:20], draws=500).posterior
    assert draws["rate"].shape == (1, 500, len(model.components_))
    np.testing.assert_allclose(
        draws["codes"].std("draw")[0, 0, : alone.shape[1]], alone[0], rtol=0.15
    )
    rows = Y_TEST < 2
    report = model.validate(X_TEST[rows], Y_TEST[rows], max_rows=20, max_atoms=8)
    assert report.verdict == "pass", report
    assert "rows and 8 of" in str(report).partition("\n")[0]


def test_the_contrast_is_near_its_targets_in_single_and_double_precision():
    for n in (2000, 2100):
        points, labels = make_blobs(n, n_features=4, centers=3, random_state=1)
        fit = bs.SBSCClassifier(n_atoms=20, noise=0.01).fit(points, labels)
        contrast, is_own = fit.contrast_(fit.embedding_(points)), np.eye(3, dtype=bool)[labels]
        assert (
            np.quantile(contrast[is_own], 0.05) > 0.9 > 0.1 > np.quantile(contrast[~is_own], 0.95)
        )


@pytest.mark.parametrize("n_atoms", [10, 80])
def test_the_evidence_is_a_gaussians_at_its_best_scale(n_atoms):
    fit = bs.SBSCClassifier(n_atoms=n_atoms, noise=0.01, decision="paper").fit(X, y % 2)
    book, rows = fit.codebooks_[0], fit.embedding_(X_TEST[:5])
    variance = book.rates**-2 / np.sum(book.rates**-2)
    covariance = book.atoms.T * variance @ book.atoms + 0.5 / 65 * np.eye(65)
    for x, score in zip(rows, class_scores(rows, book, fit.coder_, 9)[:, 8], strict=True):
        scale = x @ np.linalg.solve(covariance, x) / 65
        density = stats.multivariate_normal(cov=scale * covariance).logpdf(x)
        assert score == pytest.approx(-2 * density / 65 - np.log(2 * np.pi * np.e / 65))


def test_the_search_lowers_the_noise_for_data_that_need_it():
    rng = np.random.default_rng(0)
    labels, strong = np.arange(600) % 2, rng.normal(size=(600, 4)) @ rng.normal(size=(4, 40))
    weak = np.einsum("ik,ikf->if", rng.normal(size=(600, 3)), rng.normal(size=(2, 3, 40))[labels])
    fit = bs.SBSCClassifier(whiten=False, n_atoms=30).fit(strong + 0.05 * weak, labels)
    assert fit.noise_ < fit.tuning_["noise"][1]
    assert fit.tuning_["error"][0] < fit.tuning_["error"][1]


def test_labels_do_not_leak_into_codes_and_codes_decode():
    options = {"noise": 0.002, "n_atoms": 20}
    wrong = np.where(np.arange(len(y)) % 20, y, (y + 1) % 10)
    fit = bs.SBSCClassifier(**options).fit(X, wrong)
    codes = bs.SBSCClassifier(**options).fit_transform(X, wrong)
    np.testing.assert_array_equal(codes, fit.transform(X))
    blocks = codes.reshape(len(X), 10, 20)
    np.testing.assert_array_equal(np.nonzero(blocks.any(axis=2))[1], fit.predict(X))
    np.testing.assert_allclose(blocks[1, fit.predict(X)[1]], fit.encode(X, fit.predict(X)[1])[1])
    assert np.mean((fit.inverse_transform(codes) - X) ** 2) < 0.05 * X.var(axis=0).mean()


def test_classes_smaller_than_the_dictionary_fit_even_with_one_sample():
    rows = [*np.flatnonzero(y == 0)[:5], *np.flatnonzero(y == 1)[:50], np.argmax(y == 4)]
    for init in ("class", "shared"):
        fit = bs.SBSCClassifier(n_atoms=10, init=init).fit(X[rows], y[rows])
        np.testing.assert_array_equal(fit.predict(X[rows]), y[rows])
    with pytest.warns(bs.ApproximationWarning, match="not calibrated"):
        one_shot = bs.SBSCClassifier().fit(PIXELS[:10], DIGITS[:10])
    assert one_shot.score(X, y) > 0.5


@pytest.mark.parametrize("options", [{}, {"init": "shared", "n_atoms": 30, "noise": 0.005}])
def test_an_unknown_class_is_flagged_and_can_be_added(options):
    names = np.array([*"abcd", "elephant", *"fghij"])
    fit = bs.SBSCClassifier(**options).fit(X[y != 4], names[y[y != 4]].astype("U1"))
    novelty, before = fit.novelty_score(X_TEST), fit.decision_function(X_TEST)
    assert roc_auc_score(Y_TEST == 4, novelty) > 0.9
    assert np.mean(novelty[Y_TEST != 4] > fit.novelty_threshold_) < 0.1
    fit.add_class(X[y == 4], "elephant")
    np.testing.assert_allclose(np.delete(fit.decision_function(X_TEST), 4, axis=1), before)
    assert np.mean(fit.predict(X_TEST[Y_TEST == 4]) == "elephant") > 0.9
    with pytest.raises(ValueError, match="already a class"):
        fit.add_class(X[:3], "a")


def test_a_warm_start_continues_where_the_last_fit_ended():
    options = {"noise": 0.002, "n_atoms": 8, "decision": "paper"}
    twice = bs.SBSCClassifier(**options, max_iter=1, warm_start=True).fit(X, y).fit(X, y)
    once = bs.SBSCClassifier(**options, max_iter=2).fit(X, y)
    np.testing.assert_allclose(twice.components_, once.components_, atol=1e-8)


def test_scale_and_origin_do_not_matter():
    for moved in (lambda A: A * 1e100, lambda A: A * 1e-100, lambda A: A + 1e4):
        fit = bs.SBSCClassifier(noise=0.01).fit(moved(X), y)
        np.testing.assert_allclose(fit.predict_proba(moved(X_TEST)), quick_fit(), atol=1e-4)


def test_classes_on_one_line_through_the_origin_are_told_apart():
    points, labels = make_blobs(300, centers=[[-8, -8], [4, 4], [12, 12]], random_state=0)
    for whiten in (True, False):
        fit = bs.SBSCClassifier(whiten=whiten).fit(points[::2], labels[::2])
        assert fit.score(points[1::2], labels[1::2]) > 0.95


def test_one_huge_value_and_blank_rows_do_no_harm():
    spoiled = X.copy()
    spoiled[0, 20], spoiled[1:4] = 1e100, 0
    assert bs.SBSCClassifier(noise=0.01).fit(spoiled, y).score(X_TEST, Y_TEST) > 0.97


def test_sparse_input_and_jax_match_the_dense_compiled_path():
    options = {"whiten": False, "noise": 0.005, "n_atoms": 20, "decision": "paper"}
    expected = bs.SBSCClassifier(**options).fit(X, y).decision_function(X_TEST[:30])
    for form, backend in ((sparse.csr_matrix, "numba"), (np.array, "jax")):
        fit = bs.SBSCClassifier(**options, backend=backend).fit(form(X), y)
        np.testing.assert_allclose(fit.decision_function(form(X_TEST[:30])), expected, atol=1e-7)


@pytest.mark.parametrize("form", [np.array, list])
@pytest.mark.parametrize("estimator", [bs.SBSCClassifier(), bs.SparseDictionary()])
def test_a_stack_of_images_is_told_of_sift(estimator, form):
    with pytest.raises(ValueError, match=r"stack of images\. Put SIFTFeatures"):
        estimator.fit(form(np.ones((10, 8, 8))), np.arange(10) % 2)


def test_progress_goes_to_standard_error(capsys):
    bs.SBSCClassifier(noise=0.01, verbose=True).fit(X[:60], y[:60] % 2)
    out, err = capsys.readouterr()
    assert not out
    assert "held-out error" in err and "class 2 of 2" in err


@pytest.mark.parametrize(
    ("options", "data", "cause"),
    [
        ({}, (X * np.nan, y), "NaN"),
        ({}, (X + np.inf, y), "infinity"),
        ({}, (X * 1e200, y), "rescale"),
        ({}, (X, 0 * y), "only one class"),
        ({}, (X, y[1:]), "X has 500 and y has 499"),
        ({}, (X[:2], np.array(["a", None])), "missing labels"),
        ({}, (sparse.eye(600, 10**9, format="csr"), np.arange(600) % 2), "memory"),
        *(({name: -1}, (X, y), name) for name in ("coder", "n_atoms", "noise", "init", "beta_0")),
    ],
)
def test_bad_input_is_named_before_any_kernel_runs(options, data, cause, monkeypatch):
    monkeypatch.setattr("bayes_sparse.inference.coding.lasso.solve_rows", None)
    with pytest.raises(ValueError, match=cause):
        bs.SBSCClassifier(**options).fit(*data)


@settings(max_examples=60)
@given(
    st.data(),
    st.sampled_from([1e-310, 1.0, 1e140, 1e308]),
    st.sampled_from(["bayes", "l1", "reweighted"]),
    st.sampled_from(["class", "shared"]),
    st.booleans(),
)
def test_finite_input_gives_probabilities_or_says_why(data, size, coder, init, whiten):
    shape = data.draw(st.tuples(st.integers(4, 9), st.integers(1, 4)))
    rows, new_rows = (
        data.draw(arrays(float, shape, elements=st.floats(-size, size))) for _ in "ab"
    )
    estimator = bs.SBSCClassifier(coder, 3, init=init, whiten=whiten, max_iter=2)
    try:
        estimator.fit(rows, np.arange(len(rows)) % 2)
        np.testing.assert_allclose(estimator.predict_proba(new_rows).sum(axis=1), 1)
        assert np.isfinite(estimator.inverse_transform(estimator.transform(new_rows))).all()
    except ValueError as error:
        assert "rescale" in str(error)


def test_threads_and_a_forked_child_give_the_same_bits():
    expected = quick_fit()
    with ThreadPoolExecutor(2) as pool:
        for probabilities in pool.map(quick_fit, [None, 2]):
            np.testing.assert_array_equal(probabilities, expected)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*fork")  # Python and JAX both advise against it.
        with multiprocessing.get_context("fork").Pool(1) as children:
            np.testing.assert_array_equal(children.apply_async(quick_fit, [2]).get(60), expected)


def test_the_number_of_blas_threads_changes_no_bit():
    wide = np.tile(X, 5) + np.random.default_rng(0).normal(size=(len(X), 5 * X.shape[1]))

    def results(threads):
        with threadpool_limits(threads):
            for fit in (bs.SBSCClassifier(noise=0.01), bs.SparseDictionary(max_iter=2)):
                codes = fit.fit_transform(wide, y % 2)
                yield from (fit.components_, codes, fit.inverse_transform(codes))

    for one, two in zip(list(results(1)), list(results(2)), strict=True):
        np.testing.assert_array_equal(one, two)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_stops_a_threaded_fit_within_two_seconds():
    program = (
        "import signal, numpy as np, bayes_sparse as bs\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "X = np.random.default_rng(0).normal(size=(20_000, 200))\n"
        "model = bs.SBSCClassifier('l1', 600, 1e-5, whiten=False, max_iter=99, n_jobs=2)\n"
        "bs.weighted_lasso(X[:1], X[:1], 1.0)\n"
        "try:\n"
        "    print('fitting', flush=True)\n"
        "    model.fit(X, np.arange(len(X)) % 2)\n"
        "except KeyboardInterrupt:\n"
        "    print('stopped', flush=True)"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as child:
        try:
            assert child.stdout.readline() == b"fitting\n"
            time.sleep(1.5)
            child.send_signal(signal.SIGINT)
            sent = time.monotonic()
            assert child.stdout.readline() == b"stopped\n"
            assert time.monotonic() - sent < 2
        finally:
            child.kill()
