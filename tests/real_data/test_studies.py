"""Tables on which independent rows, straight lines or even noise are the wrong model."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold

import bayes_sparse as bs
from benchmarks.datasets import _matlab
from benchmarks.groups import estimator_for, pbcseq, with_noise


def table(folder, name):
    return pd.read_csv(folder / f"tables/{name}.csv.gz", index_col="rownames")


@pytest.mark.filterwarnings("ignore:The effect of", "ignore:The residuals are far from Normal")
@pytest.mark.parametrize("outcome", ["log bilirubin", "bilirubin above 2"])
def test_noise_by_patient_is_not_selected(data_folder, outcome):
    X, outcomes, patient = pbcseq(data_folder)
    y = outcomes[outcome]
    model = estimator_for(y, fdr=0.05).fit(with_noise(X, patient, 0), y, groups=patient)
    assert {"albumin", "protime"} <= set(model.get_feature_names_out()) <= set(X)


@pytest.mark.filterwarnings("ignore:Not used, as")
def test_a_patients_id_is_noticed(data_folder):
    X, outcomes, patient = pbcseq(data_folder)
    with pytest.warns(bs.ApproximationWarning, match="'id' looks like a subject's id"):
        bs.GAMPRegressor().fit(X.assign(id=patient), outcomes["log bilirubin"])


def test_the_age_of_concrete_is_named_as_curved(data_folder):
    X = table(data_folder, "concrete")
    y = X.pop("compressive_strength")
    with pytest.warns(bs.ApproximationWarning, match="The effect of 'age'.* is curved"):
        bs.GAMPRegressor().fit(X, y)


def test_the_noise_in_prices_is_said_to_grow(data_folder):
    X = table(data_folder, "diamonds")
    y = X.pop("price")
    with pytest.warns(bs.ApproximationWarning, match="noise grows with the mean.*logarithm"):
        bs.GAMPRegressor().fit(X, y)


@pytest.mark.filterwarnings("ignore:The effect of")
def test_mistyped_sizes_do_not_hide_what_sets_the_cut(data_folder):
    X = table(data_folder, "diamonds")
    X = X[(np.arange(len(X)) % 12 == 0) | (X["y"] > 20) | (X["z"] > 20)]
    model = bs.GAMPClassifier().fit(X.drop(columns="cut"), X["cut"])
    assert {"depth", "table"} < set(model.get_feature_names_out())


@pytest.mark.filterwarnings("ignore::bayes_sparse.ApproximationWarning")
def test_ordinary_held_out_tumours_are_not_called_far(data_folder):
    X, y = _matlab(data_folder / "microarray/ALLAML.mat")
    for train, test in KFold(3, shuffle=True, random_state=0).split(X):
        model = bs.GAMPClassifier(engine="gamp", calibrate=False).fit(X[train], y[train])
        assert model.score(X[test], y[test]) > 0.7


@pytest.mark.filterwarnings("ignore:The effect of")
def test_years_at_a_company_are_no_id(data_folder):
    X = table(data_folder, "attrition")
    y = X.pop("Attrition")
    assert "subject" not in str(bs.GAMPClassifier().fit(X, y).doubts_)


@pytest.mark.filterwarnings("ignore:The residuals are far from Normal")
def test_sleep_loss_has_the_slopes_of_lme4(data_folder):
    """The figures are those of lmer(Reaction ~ Days + (Days || Subject))."""
    sleep = table(data_folder, "sleepstudy")
    model = bs.GAMPRegressor(slopes=["Days"])
    model.fit(sleep[["Days"]], sleep["Reaction"], groups=sleep["Subject"])
    assert model.intercept_ == pytest.approx(251.41, abs=6.89 / 3)
    assert model.coef_[0] == pytest.approx(10.467, abs=1.560 / 3)
    scales = model.group_summary()
    assert np.all(abs(scales["mean"] - [25.05, 5.99]) < scales["sd"])


@pytest.mark.filterwarnings("ignore:The effect of")
def test_views_on_poverty_have_the_odds_of_clm(data_folder):
    X, order = table(data_folder, "WVS"), ["Too Little", "About Right", "Too Much"]
    y = pd.Categorical(X.pop("poverty"), order, ordered=True)
    X = pd.get_dummies(X, drop_first=True, dtype=float)
    model = bs.GAMPClassifier(likelihood="ordinal", always_include=list(X)).fit(X, y)
    estimates = [0.7298, 2.5325, 0.0111, 0.1797, 0.1409, -0.3224, -0.6033, 0.6178, 0.1764]
    errors = np.array([0.1041, 0.1103, 0.0016, 0.0773, 0.0662, 0.0738, 0.0795, 0.0707, 0.053])
    assert np.all(abs(np.append(model.cutpoints_, model.coef_) - estimates) < errors / 3)
