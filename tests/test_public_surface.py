"""Everything public in a release is still there. Additions are allowed.

Each file in released/ is `surface()` as that commit gave it, and is never regenerated. To see
today's: python -m tests.test_public_surface
"""

import argparse
import inspect
import json
import warnings
from functools import reduce
from pathlib import Path

import numpy as np
import pytest

import bayes_sparse as bs
from bayes_sparse.cli.arguments import build_parser

RELEASES = {
    path.stem: json.loads(path.read_text())
    for path in sorted(Path(__file__).with_name("released").glob("*.json"))
}
ESTIMATOR_METHODS = """fit predict predict_proba decision_function score get_support transform
    get_feature_names_out inverse_transform to_arviz validate novelty_score encode add_class
    summary predict_interval predict_log_proba partial_fit reconstruct curve group_summary
    fit_statistics fit_z_scores predict_survival predict_survival_interval"""
GAMP = """coef_ coef_std_ inclusion_probability_ intercept_ prior_ likelihood_ engine_ history_
    feature_groups_ converged_ n_iter_ doubts_ n_features_in_ credible_sets_ encoding_
    discovery_probability_ curve_probability_ group_scale_ group_intercepts_"""
ATTRIBUTES = {
    "GAMPClassifier": f"{GAMP} classes_",
    "GAMPRegressor": GAMP,
    "SBSCClassifier": """classes_ noise_ mean_ components_ tuning_ n_iter_ dictionaries_ rates_
        rate_posteriors_ history_ novelty_threshold_""",
    "SparseDictionary": "components_ rates_ rate_posterior_ history_ n_iter_ converged_",
}
RESULTS = {
    "validate": "verdict method table checks worst notes advice fast mcmc plot",
    "simulation_based_calibration": "verdict table ranks plot",
    "state_evolution": "mse test_error history converged n_iter",
}


def named(path):
    return reduce(getattr, path.split("."), bs)


def parameters(function):
    """[name, kind, default] for each parameter."""
    if inspect.isclass(function) and issubclass(function, BaseException):
        return []
    return [
        [name, parameter.kind.name, None if default is parameter.empty else repr(default)]
        for name, parameter in inspect.signature(function).parameters.items()
        if not name.startswith("_")
        for default in [parameter.default]
    ]


def flags(command):
    (commands,) = (a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction))
    return {
        flag: [action.nargs, action.default, action.required, list(action.choices or ())]
        for action in commands.choices[command]._actions
        for flag in action.option_strings or [action.metavar]
    }


def surface():
    paths = [name for name in bs.__all__ if not inspect.ismodule(named(name))]
    paths += [f"{part}.{name}" for part in ("io", "models", "plot") for name in named(part).__all__]
    paths += [
        f"{path}.{method}"
        for path in paths
        for method in ESTIMATOR_METHODS.split()
        if hasattr(named(path), "fit") and hasattr(named(path), method)
    ]
    commands = ("demo", "fit", "predict", "evaluate", "select", "validate", "summaries")
    return {
        "signatures": {path: parameters(named(path)) for path in paths},
        "flags": {command: flags(command) for command in commands},
    }


def of_each_release(part):
    return [(commit, name) for commit, released in RELEASES.items() for name in released[part]]


@pytest.mark.parametrize(("commit", "path"), of_each_release("signatures"))
def test_a_released_call_still_means_the_same(commit, path):
    released, now = RELEASES[commit]["signatures"][path], parameters(named(path))
    positional = [entry for entry in released if entry[1].startswith("POSITIONAL")]
    assert now[: len(positional)] == positional
    for name, kind, default in released[len(positional) :]:
        assert [name, kind, default] in now or [name, "POSITIONAL_OR_KEYWORD", default] in now
    added = [entry for entry in now if entry[0] not in {name for name, _, _ in released}]
    assert all(default or kind.startswith("VAR") for _, kind, default in added)
    if "VAR_KEYWORD" in {kind for _, kind, _ in released}:
        assert not added, "A new option would take over an argument of the user's model."


@pytest.mark.parametrize(("commit", "command"), of_each_release("flags"))
def test_a_released_flag_still_means_the_same(commit, command):
    now = flags(command)
    for flag, (*behaviour, choices) in RELEASES[commit]["flags"][command].items():
        assert now[flag][:-1] == behaviour, flag
        assert not now[flag][-1] or (choices and set(choices) <= set(now[flag][-1])), flag


@pytest.mark.parametrize("name", ATTRIBUTES)
def test_a_fitted_estimator_has_its_released_attributes(name):
    y = np.arange(40) % 2
    X = np.random.default_rng(0).normal(size=(40, 5)) + np.outer(y, [2, 0, 0, 0, 0])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bs.ApproximationWarning)
        fitted = named(name)(**({} if "GAMP" in name else {"n_atoms": 3})).fit(X, y)
    assert [a for a in ATTRIBUTES[name].split() if not hasattr(fitted, a)] == []
    if "GAMP" in name:
        assert fitted.coef_.shape == ((1, 5) if name == "GAMPClassifier" else (5,))


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_has_its_released_attributes(name):
    function = named(name)
    result = inspect.signature(function).return_annotation
    assert set(RESULTS[name].split()) <= {*dir(result), *result.__annotations__}


def test_released_errors_and_warnings_keep_their_parents():
    assert issubclass(bs.UnsupportedModel, ValueError)
    assert issubclass(bs.ApproximationWarning, UserWarning)
    assert issubclass(bs.io.DataWarning, UserWarning)


if __name__ == "__main__":
    print(json.dumps(surface()))
