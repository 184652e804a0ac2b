"""GAMPSurvival against sums on a grid, NumPyro's MCMC, known curves and counting by hand."""

import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import estimator_checks_generator

import bayes_sparse as bs
from bayes_sparse.estimators.survival import baseline
from bayes_sparse.estimators.survival.concordance import concordance
from bayes_sparse.estimators.survival.follow_up import FollowUp
from bayes_sparse.features.leaks import censoring_pair
from tests.survival_problems import at_risk, cohort, efron_shares, log_partial_likelihood

X, y = cohort()
FIXED = {"prior": bs.models.BernoulliGaussian(0.3, 0.7), "standardize": False}


@pytest.fixture(scope="module", params=["gamp", "gibbs"])
def fitted(request):
    return bs.GAMPSurvival(engine=request.param).fit(X, y)


def on_a_grid(X, y, weight):
    """The inclusion probabilities, means and deviations of two weights under FIXED's prior."""
    nodes = np.linspace(-3, 3, 120)
    slab = softmax(-0.5 * (nodes / 0.7) ** 2)
    values, prior = np.append(nodes, 0), np.append(0.3 * slab, 0.7)
    w = np.stack(np.meshgrid(values, values), axis=-1).reshape(-1, 2)
    logs = log_partial_likelihood(w @ X.T, y, weight) + np.log(np.outer(prior, prior)).ravel()
    mass = softmax(logs)
    return mass @ (w != 0), mass @ w, np.sqrt(mass @ w**2 - (mass @ w) ** 2)


@pytest.mark.parametrize("kind", ["correlated", "sparse", "separable"])
@pytest.mark.bounds
def test_the_sampler_is_exact(kind):
    X, y = cohort(1, n=60, p=2, effects=(0.6, 0.0))
    weight = np.resize([1, 2, 1], 60)
    if kind == "correlated":
        X[:, 1] = X[:, 0] + 0.4 * X[:, 1]
    else:
        X = 1.0 * (X > 1)
    if kind == "separable":  # No row with the second feature has the event.
        y["event"] &= X[:, 1] == 0
    fits = []
    for seed in range(3):  # One fit keeps too few draws to show a bias of 0.03.
        model = bs.GAMPSurvival(engine="gibbs", max_iter=1000, random_state=seed, **FIXED)
        model.fit(sparse.csr_array(X) if kind == "sparse" else X, y, weight)
        fits.append([model.inclusion_probability_, model.coef_, model.coef_std_])
    found, (inclusion, mean, deviation) = np.mean(fits, axis=0), on_a_grid(X, y, weight)
    np.testing.assert_allclose(found[0], inclusion, atol=0.03)
    np.testing.assert_allclose((found[1] - mean) / deviation, 0, atol=0.07)
    np.testing.assert_allclose(found[2], deviation, rtol=0.08)


@pytest.mark.slow
def test_both_engines_agree_with_numpyro():
    given = {"entry": y["entry"], "strata": y["strata"], "sparsity": 0.3, "slab_scale": 0.7}
    draws = bs.infer(bs.models.spike_slab_cox, X, y["time"], y["event"], **given, method="mcmc")
    w = draws.posterior["w"].to_numpy().reshape(-1, X.shape[1])
    for engine, limit in ("gibbs", 0.2), ("gamp", 0.35):
        model = bs.GAMPSurvival(engine=engine, **FIXED).fit(X, y)
        np.testing.assert_allclose(model.inclusion_probability_, np.mean(w != 0, axis=0), atol=0.08)
        np.testing.assert_allclose((model.coef_ - w.mean(axis=0)) / w.std(axis=0), 0, atol=limit)
        np.testing.assert_allclose(model.coef_std_[:2], w.std(axis=0)[:2], rtol=limit)


def test_it_selects_and_gives_hazard_ratios(fitted):
    assert fitted.get_support(indices=True).tolist() == [0, 1]
    assert sorted(map(list, fitted.credible_sets_)) == [[0], [1]]
    table = fitted.summary(ratios=True)[:2]
    np.testing.assert_allclose(table["hazard_ratio"], np.exp(fitted.coef_[:2]))
    slab = fitted.prior_.slab_scale / X[:, :2].std(axis=0)
    best = minimize(
        lambda w: np.sum((w / slab) ** 2) / 2 - log_partial_likelihood(X[:, :2] @ w, y), np.zeros(2)
    )
    limits = best.x + np.outer([-1.96, 1.96], np.sqrt(np.diag(best.hess_inv)))
    np.testing.assert_allclose(np.log(table[["lower", "upper"]]).T, limits, atol=0.07)
    np.testing.assert_allclose(fitted.predict(X), (X - X.mean(axis=0)) @ fitted.coef_, atol=1e-10)
    assert fitted.to_arviz(48).posterior["w"].size == 48 * 6


def test_curves_are_efrons_under_the_fitted_weights(fitted):
    risk, strata = np.exp(fitted.predict(X)), y["strata"].to_numpy()
    steps, times = y["event"].to_numpy() / (efron_shares(y) @ risk), np.array([0, 1, 2.5, 6])
    is_counted = (strata[:8, None, None] == strata) & (y["time"].to_numpy() <= times[:, None])
    found = fitted.predict_survival(X[:8], times, strata=strata[:8])
    # An exponentially distributed step is survived with a chance of 1 / (1 + its mean).
    expected = np.prod(1 / (1 + risk[:8, None, None] * is_counted * steps), axis=2)
    np.testing.assert_allclose(found, expected, atol=0.025)
    band = fitted.predict_survival_interval(X[:8], times, strata=strata[:8])
    assert np.all(band[:, 0] == 1) and np.all((band[..., 0] <= found) & (found <= band[..., 1]))


@pytest.mark.filterwarnings("ignore:The (effect|hazards)")  # One fit in fifty.
@pytest.mark.parametrize("engine", ["gamp", "gibbs"])
def test_bands_cover_the_true_curves(engine):
    new, times, covered = X[:10, :3], np.array([2.0, 6, 15]), []
    truth = np.exp(-np.outer(np.exp(new[:, :2] @ [0.9, -0.6]), times / 10))
    for seed in range(20):
        model = bs.GAMPSurvival(engine=engine, always_include=[0, 1, 2])
        model.fit(*cohort(seed, n=120, p=3, is_plain=True))
        low, high = model.predict_survival_interval(new, times, 0.8).transpose(2, 0, 1)
        covered.append((low < truth) & (truth < high))
    assert 0.7 < np.mean(covered) < 0.9


def test_many_steps_are_pooled(monkeypatch):
    data, times = cohort(n=600, is_plain=True), np.linspace(0, 25, 30)
    whole = bs.GAMPSurvival(engine="gamp").fit(*data)
    monkeypatch.setattr(baseline, "MOST_STEPS", 100)
    pooled = bs.GAMPSurvival(engine="gamp").fit(*data)
    assert len(pooled.fitted_.baseline.times) <= 100 < len(whole.fitted_.baseline.times)
    curves = (each.predict_survival(X[:3], times) for each in (whole, pooled))
    np.testing.assert_allclose(*curves, atol=0.03)


@pytest.mark.parametrize("seed", range(5))
def test_concordance_counts_every_pair(seed):
    X, y = cohort(seed, n=50, is_plain=seed == 0)
    score, weight = X[:, 0].round(), np.random.default_rng(seed).integers(3, size=50) * 1.0
    time, event = y["time"].to_numpy(), y["event"].to_numpy()
    outlasts = at_risk(y) & ((time[:, None] < time) | ~event)
    pairs = outlasts * np.outer(weight * event, weight)
    expected = np.average((np.sign(score[:, None] - score) + 1) / 2, weights=pairs)
    assert concordance(FollowUp.of(y), score, weight) == pytest.approx(expected)


def test_every_form_of_y_and_unit_of_time_gives_one_fit():
    X, y = cohort(is_plain=True)
    array = np.array(list(zip(y.event, y.time, strict=True)), [("Status", "?"), ("Days", "f8")])
    forms = [y, array, y.astype({"event": "Int64"}).assign(time=y.time * 1e9), y.assign(entry=0)]
    first, *others = (bs.GAMPSurvival(engine="gamp").fit(X, each).coef_ for each in forms)
    np.testing.assert_allclose(others, [first] * 3, atol=1e-3)
    for other, form in product([bs.GAMPRegressor, bs.GAMPClassifier, bs.SBSCClassifier], forms):
        with pytest.raises(bs.UnsupportedModel, match="GAMPSurvival"):
            other().fit(X, form)
    with pytest.raises(bs.UnsupportedModel, match="GAMPSurvival"):
        bs.GAMPRegressor(likelihood="cox").fit(X, y.time)


@pytest.mark.parametrize(("time", "mark"), [("rfstime", "status"), ("OS_MONTHS", "OS_STATUS")])
def test_a_censoring_mark_beside_its_time_is_named(time, mark):
    table = pd.DataFrame({"x": X[:, 0], time: y["time"], mark: y["event"] * 1})
    for other, label in (bs.GAMPRegressor, time), (bs.GAMPClassifier, mark):
        with pytest.warns(UserWarning) as caught:
            other(engine="gamp").fit(table.drop(columns=label), table[label])
        assert any("GAMPSurvival" in str(each.message) for each in caught)
    assert not censoring_pair(time, y["time"].to_numpy(), table[[mark]], ["marital_status"])


@pytest.mark.parametrize("engine", ["gamp", "gibbs"])
def test_groups_are_a_shared_frailty(engine):
    rng, clinic = np.random.default_rng(0), np.arange(480) // 12
    X, frailty = rng.standard_normal((480, 6)), rng.standard_normal(40)
    X[:, 1:] = X[::12, 1:][clinic]  # Noise that a clinic's rows share.
    wait = rng.exponential(size=480) / np.exp(0.7 * X[:, 0] + frailty[clinic])
    y = pd.DataFrame({"time": np.minimum(wait, 2), "event": wait < 2})
    model = bs.GAMPSurvival(engine=engine).fit(X, y, groups=clinic)
    assert model.get_support(indices=True).tolist() == [0]
    assert model.group_scale_["group"] == pytest.approx(frailty.std(), rel=0.2)
    given_frailty = minimize(lambda w: -log_partial_likelihood(w * X[:, 0] + frailty[clinic], y), 0)
    assert model.coef_[0] == pytest.approx(given_frailty.x[0], abs=model.coef_std_[0])
    assert model.score(X, y, groups=clinic) > model.score(X, y) + 0.05
    known, new = (model.predict_survival_interval(X, 0.5, groups=g) for g in (clinic, None))
    assert np.diff(new).mean() > 1.5 * np.diff(known).mean()


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (y.assign(time=-y.time), "row 0 of y is negative"),
        (y.assign(time=y.time.mask(y.index == 3)), "row 3 of y is missing"),
        (y.assign(time=pd.to_timedelta(y.time, "D")), "dt.days"),
        (y.assign(event=0), "no events"),
        (y.assign(event=y.event + 1), "status == 2"),
        (y.assign(event=y.event.map({True: "dead", False: "alive"})), "dead"),
        (y.assign(event=y.event.mask(y.index == 5)), "row 5 of y is missing"),
        (y.assign(entry=y.time), "must come before"),
        (y.assign(strata=None), "no stratum"),
        (y.assign(strata=y.index), "no hazards can be compared"),
        (y.rename(columns={"entry": "start"}), "'start'"),
        (y.time, "no named columns"),
        (y[:20], "inconsistent numbers"),
    ],
)
def test_bad_follow_up_is_named(bad, message):
    with pytest.raises(ValueError, match=message):
        bs.GAMPSurvival().fit(X, bad)


def test_bad_requests_are_named(fitted):
    for given, message in [
        ({"times": 1}, "Pass strata"),
        ({"times": 1, "strata": "c"}, "'c' was not in training"),
        ({"times": 1, "strata": ["a", "b"]}, "2 entries"),
        ({"times": [1, -1], "strata": "a"}, "none negative"),
    ]:
        with pytest.raises(ValueError, match=message):
            fitted.predict_survival(X[:3], **given)
    with pytest.warns(bs.io.DataWarning, match="followed beyond"):
        curves = fitted.predict_survival(X[:3], [1, 1e3], strata="a")
    assert np.isnan(curves).tolist() == [[False, True]] * 3
    with pytest.raises(ValueError, match="y has none"):
        fitted.score(X, y.assign(event=0))
    with pytest.raises(bs.UnsupportedModel, match="EP has no"):
        bs.GAMPSurvival(engine="ep").fit(X, y)


def test_a_curved_effect_is_named_and_then_fitted():
    X, y = cohort(n=500, p=3, is_plain=True)
    table = pd.DataFrame({"dose": X[:, 0], "kind": np.resize(list("abc"), 500), "x": X[:, 1]})
    table["dose"] = np.sqrt(X[:, 0] - X[:, 0].min()) * np.resize([1, -1], 500)
    with pytest.warns(bs.ApproximationWarning, match="'dose'.* curved"):
        line = bs.GAMPSurvival().fit(table, y)
    curved = bs.GAMPSurvival(smooth=["dose"]).fit(table, y)
    assert curved.curve_probability_[0] > 0.99 and curved.inclusion_probability_[1] < 0.5
    assert curved.score(table, y) > line.score(table, y) + 0.05


@pytest.mark.parametrize("n_noise", [1, 150])
def test_crossing_hazards_are_named_though_they_cancel_and_strata_mend_them(n_noise):
    rng, arm = np.random.default_rng(0), np.arange(1500) % 2
    table = pd.DataFrame(rng.standard_normal((1500, n_noise))).add_prefix("x")
    time = rng.weibull(np.where(arm, 3, 0.7)) * np.where(arm, 1, 0.9)
    y = pd.DataFrame({"time": time, "event": 1})
    with pytest.warns(bs.ApproximationWarning, match="the effect of 'arm' changes over time"):
        bs.GAMPSurvival(engine="gamp").fit(table.assign(arm=arm), y)
    model = bs.GAMPSurvival(engine="gamp").fit(table, y.assign(strata=arm))
    found = model.predict_survival(0 * table[:2], 0.5, strata=[0, 1])[:, 0]
    np.testing.assert_allclose(found, np.exp([-((0.5 / 0.9) ** 0.7), -(0.5**3)]), atol=0.04)


def in_whole_years(n=2000):
    rng = np.random.default_rng(0)
    X = np.column_stack([np.arange(n) % 2, rng.standard_normal(n)])
    wait = rng.exponential(size=n) / (0.43 * 3 ** X[:, 0])
    return X, pd.DataFrame({"time": np.minimum(np.ceil(wait), 5), "event": wait < 5})


@pytest.mark.parametrize("engine", ["auto", "gamp"])
def test_times_in_whole_years_agree_with_coxph(engine):
    X, y = in_whole_years()
    model = bs.GAMPSurvival(engine=engine).fit(X, y)
    estimate, error = 1.0073, 0.0498  # From R's survival package.
    assert model.coef_[0] == pytest.approx(estimate, abs=error / 3)
    assert model.coef_std_[0] == pytest.approx(error, rel=0.15)
    by_survfit = [0.3013, 0.1012, 0.0299]
    np.testing.assert_allclose(
        model.predict_survival([[1, 0]], [1, 2, 3])[0], by_survfit, rtol=0.05
    )
    # Without the noise, the rows are a dozen with large counts.
    merged = bs.GAMPSurvival(engine=engine).fit(X[:, :1], y)
    assert merged.coef_[0] == pytest.approx(estimate, abs=error / 3)


def test_a_strong_straight_effect_on_whole_years_raises_no_doubt():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2500, 2))
    wait = rng.exponential(np.exp(-1.5 * X[:, 0]))
    y = pd.DataFrame({"time": np.minimum(np.ceil(wait), 4), "event": wait < 4})
    assert not bs.GAMPSurvival().fit(X, y).doubts_


def test_levels_are_compared_with_the_average_row():
    X, y = cohort(n=900, is_plain=True)
    table = pd.DataFrame({"x": X[:, 0], "kind": pd.qcut(X[:, 1], 3, labels=list("abc"))})
    levels = bs.GAMPSurvival().fit(table, y).summary().loc["kind"]
    assert levels["mean"].sum() == pytest.approx(0, abs=1e-9)
    assert levels["sd"].max() < 0.1  # What all levels share would add its whole prior spread.


def test_the_median_is_where_the_curve_reaches_a_half(fitted):
    rows, strata = np.vstack([X[:20], [-2.5, 2.5, 0, 0, 0, 0]]), np.resize(["a", "b"], 21)
    times = np.arange(y.groupby("strata").time.max().min() + 1)
    is_past = fitted.predict_survival(rows, times, strata=strata) <= 0.5
    found, reached = fitted.predict_median(rows, strata=strata), is_past.any(axis=1)
    np.testing.assert_array_equal(found[reached], times[is_past.argmax(axis=1)][reached])
    assert reached.sum() > 10 and np.isnan(found[-1])


def test_a_stratum_without_events_has_a_band_that_shows_the_doubt(tmp_path):
    X, y = cohort(n=200, is_plain=True)
    widths = []
    for size in (5, 50):
        is_quiet = y.index < size
        quiet = y.assign(strata=~is_quiet, event=y.event & ~is_quiet, time=y.time.mask(is_quiet, 9))
        bs.save(bs.GAMPSurvival(engine="gamp").fit(0.1 * X[:, 2:], quiet), tmp_path / "model.npz")
        model = bs.load(tmp_path / "model.npz")
        band = model.predict_survival_interval(np.zeros((1, 4)), [0, 9], strata=False)[0]
        assert np.all(band[0] == 1)
        widths.append(1 - band[1, 0])
    # Jeffreys' upper limit for no events is 2.5 of them.
    np.testing.assert_allclose(widths, -np.expm1(-2.5 / np.array([5, 50])), rtol=0.3)


def test_it_is_saved_and_loaded(fitted, tmp_path):
    bs.save(fitted, tmp_path / "model.npz")
    for copy in bs.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(fitted)):
        assert copy.score(X, y) == fitted.score(X, y)
        pd.testing.assert_frame_equal(copy.summary(ratios=True), fitted.summary(ratios=True))
        bands = (m.predict_survival_interval(X, [2, 5], strata=y.strata) for m in (copy, fitted))
        np.testing.assert_array_equal(*bands)


def test_it_is_plotted(fitted):
    left, right = Figure().subplots(1, 2)
    bs.plot.survival(fitted, X[:2], times=[0, 3], strata="b", ax=left)
    expected = fitted.predict_survival(X[:2], [0, 3], strata="b")
    np.testing.assert_array_equal([line.get_ydata() for line in left.lines], expected)
    bs.plot.ratios(table := fitted.summary(ratios=True), top=2, ax=right)
    drawn = right.collections[1].get_offsets()[:, 0]
    np.testing.assert_array_equal(drawn, table["hazard_ratio_if_included"][:2])
    right.figure.draw_without_rendering()


def test_it_is_tuned_in_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), bs.GAMPSurvival(engine="gamp"))
    search = GridSearchCV(
        pipeline, {"gampsurvival__prior": ["bernoulli-gaussian", "gaussian"]}, cv=2
    )
    of_truth = concordance(FollowUp.of(y), X[:, :2] @ [0.9, -0.6], np.ones(len(y)))
    assert search.fit(X, y).best_score_ > of_truth - 0.05


class WithNumbersForY(bs.GAMPSurvival):
    """scikit-learn's checks know only one number for each row, so that is taken for its time."""

    def fit(self, X, y, sample_weight=None):
        return super().fit(X, self.follow_up(y), sample_weight)

    def score(self, X, y, sample_weight=None):
        return super().score(X, self.follow_up(y), sample_weight)

    @staticmethod
    def follow_up(y):
        return (
            y
            if y is None
            else pd.DataFrame({"time": np.abs(np.asarray(y)).astype(float), "event": 1})
        )


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_scikit_learns_checks():
    for estimator, check in estimator_checks_generator(WithNumbersForY(engine="gamp"), mark=None):
        if "array_api" not in check.func.__name__:
            check(estimator)
