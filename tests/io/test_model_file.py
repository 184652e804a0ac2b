import copy
import dataclasses
import io
import json
import pickle
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn import (
    compose,
    decomposition,
    feature_selection,
    impute,
    linear_model,
    preprocessing,
    svm,
)
from sklearn.feature_extraction import text
from sklearn.pipeline import make_pipeline

import bayes_sparse as bs
from bayes_sparse.io.store import distributions
from bayes_sparse.io.store.model_file import FORMAT_VERSION
from tests.io import make_fixtures
from tests.io.make_fixtures import FIXTURES, THREE_CLASSES, TWO_CLASSES, X, output

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals and limits")


def unpacked(path):
    with np.load(path) as archive:
        arrays = dict(archive)
    return json.loads(arrays.pop("manifest").tobytes()), arrays


def repack(path, manifest, arrays):
    with open(path, "wb") as stream:
        np.savez(stream, manifest=np.frombuffer(json.dumps(manifest).encode(), np.uint8), **arrays)
    return path


def reloaded(model, folder):
    bs.save(model, folder / "model")
    return bs.load(folder / "model")


@pytest.mark.parametrize(
    "model", [bs.GAMPClassifier(), bs.SBSCClassifier(n_atoms=4)], ids=["gamp", "sbsc"]
)
def test_a_new_process_predicts_identically(model, tmp_path):
    model.fit(X, THREE_CLASSES)
    bs.save(model, tmp_path / "m")
    np.save(tmp_path / "X.npy", X)
    program = (
        "import numpy as np, bayes_sparse as bs;"
        "np.save('p.npy', bs.load('m').predict_proba(np.load('X.npy')))"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert_array_equal(np.load(tmp_path / "p.npy"), model.predict_proba(X))


def test_options_names_and_labels_survive(tmp_path):
    frame, labels = pd.DataFrame(X, columns=[*"abcd", "=1+1", "é"]), pd.Series(THREE_CLASSES)
    model = bs.GAMPClassifier(
        bs.models.BernoulliGaussian(sparsity=np.full(6, 0.3)),
        class_weight={"a": 2, "b": 1, "c": 1},
        random_state=np.random.RandomState(3),
    )
    again = reloaded(model.set_output(transform="pandas").fit(frame, labels), tmp_path)
    assert (again.prior, again.class_weight) == (model.prior, model.class_weight)
    assert again.random_state.rand() == model.random_state.rand()
    assert_array_equal(again.predict(frame), model.predict(frame), strict=True)
    pd.testing.assert_frame_equal(again.transform(frame), model.transform(frame))


@pytest.mark.parametrize(
    "step",
    [
        preprocessing.StandardScaler(),
        preprocessing.MinMaxScaler(),
        preprocessing.MaxAbsScaler(),
        preprocessing.RobustScaler(),
        preprocessing.Normalizer(),
        preprocessing.Binarizer(threshold=1),
        preprocessing.FunctionTransformer(np.log1p),
        impute.SimpleImputer(),
        text.TfidfTransformer(sublinear_tf=True),
        text.CountVectorizer(),
        text.TfidfVectorizer(ngram_range=(1, 2), stop_words="english"),
        feature_selection.VarianceThreshold(),
        feature_selection.SelectKBest(k=2),
        decomposition.PCA(2),
        decomposition.TruncatedSVD(2),
        linear_model.LogisticRegression(),
        linear_model.LinearRegression(),
        linear_model.Ridge(),
        svm.LinearSVC(),
    ],
    ids=lambda step: type(step).__name__,
)
def test_common_scikit_learn_steps_are_stored(step, tmp_path):
    reads_text = type(step).__name__.endswith("Vectorizer")
    data = [f"word{k} the text{k % 3}" for k in range(len(X))] if reads_text else X
    steps = [step] if hasattr(step, "predict") else [step, linear_model.Ridge()]
    model = make_pipeline("passthrough", *steps).fit(data, TWO_CLASSES)
    assert_array_equal(reloaded(model, tmp_path).predict(data), model.predict(data))


TABLE = pd.DataFrame(
    {"x": np.where(X[:, 0] > 2.5, np.nan, X[:, 0]), "kind": [*THREE_CLASSES[:-2], "rare", None]}
)


@pytest.mark.parametrize(
    "parts",
    [
        [
            (impute.SimpleImputer(add_indicator=True), ["x"]),
            (preprocessing.OneHotEncoder(), ["kind"]),
        ],
        [
            (impute.SimpleImputer(), compose.make_column_selector(dtype_include=np.number)),
            (preprocessing.OneHotEncoder(drop="first", min_frequency=3), slice(1, 2)),
        ],
        [
            ("drop", [0]),
            (
                make_pipeline(
                    impute.SimpleImputer(strategy="constant", fill_value="?"),
                    preprocessing.OrdinalEncoder(dtype=int),
                ),
                compose.make_column_selector("kind"),
            ),
        ],
    ],
)
def test_a_pipeline_that_encodes_a_table_is_stored(parts, tmp_path):
    table = TABLE.fillna({"kind": np.nan}).assign(other=X[:, 1])
    encode = compose.make_column_transformer(*parts, remainder="passthrough")
    model = make_pipeline(encode, linear_model.Ridge()).fit(table, TWO_CLASSES)
    again = reloaded(model, tmp_path)
    assert_array_equal(again.predict(table), model.predict(table))
    assert_array_equal(again.fit(table, TWO_CLASSES).predict(table), model.predict(table))


@pytest.mark.parametrize("change", [{"_n_features_outs": [1]}, {"_drop_idx_after_grouping": [-2]}])
def test_an_encoder_that_would_write_outside_its_matrix_is_refused(change, tmp_path):
    bs.save(preprocessing.OneHotEncoder(drop="first").fit(TABLE[["kind"]]), tmp_path / "model")
    manifest, arrays = unpacked(tmp_path / "model")
    manifest["model"]["fitted"] |= change
    with pytest.raises(ValueError, match="do not fit its columns"):
        bs.load(repack(tmp_path / "model", manifest, arrays))


def test_hyperpriors_are_stored_by_name_and_parameters(tmp_path):
    import numpyro.distributions as dist

    inner = {"base_dist": dist.Normal(0.1, 2.0), "low": 0.2, "concentration": np.array([1.1, 2.0])}
    for name, parameters in distributions.PARAMETERS.items():
        given = getattr(dist, name)(**{key: inner.get(key, 1.3) for key in parameters})
        model = bs.GAMPClassifier(bs.models.BernoulliGaussian(slab_scale=given))
        stored = reloaded(model, tmp_path).prior.slab_scale
        assert type(stored) is type(given)
        for key in set(parameters) - {"base_dist"}:
            assert_array_equal(getattr(stored, key), getattr(given, key))
    manifest, arrays = unpacked(tmp_path / "model")
    node = manifest["model"]["params"]["prior"]["fields"]["slab_scale"]["params"]["base_dist"]
    assert node["params"] == {"loc": 0.1, "scale": 2.0}
    node["params"]["scale"] = -1
    with pytest.raises(ValueError, match="invalid scale"):
        bs.load(repack(tmp_path / "model", manifest, arrays))
    node["class"] = "constraints"
    with pytest.raises(ValueError, match="cannot hold"):
        bs.load(repack(tmp_path / "model", manifest, arrays))
    with pytest.raises(TypeError, match="Cannot save Gumbel"):
        bs.save(bs.GAMPClassifier(bs.models.Gaussian(dist.Gumbel())), tmp_path / "model")


class Custom(bs.SIFTFeatures):
    pass


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (make_pipeline(bs.SIFTFeatures(), svm.SVC()), r"Cannot save SVC \(at Pipeline\.steps"),
        (preprocessing.FunctionTransformer(lambda X: X), "Cannot save <lambda>"),
        (Custom(), "Cannot save Custom"),
        ({"a": 1}, "Cannot save dict"),
    ],
)
def test_what_would_need_pickle_is_refused(model, message, tmp_path):
    with pytest.raises(TypeError, match=message):
        bs.save(model, tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_truncated_foreign_and_newer_files_are_named_as_such(current, tmp_path):
    path, whole, other = tmp_path / "model", (current / "sbsc.npz").read_bytes(), io.BytesIO()
    np.savez(other, X=X)
    cases = [(whole[:cut], "truncated") for cut in (0, 3, 40, len(whole) // 2, -1)]
    cases.append((whole[:200] + b"#" + whole[201:], "damaged"))
    cases += [
        (c, "not a bayes_sparse model") for c in (b"a,b\n", other.getvalue(), pickle.dumps(1))
    ]
    for content, message in cases:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=f"Cannot load .*model: .*{message}"):
            bs.load(path)
    manifest, arrays = unpacked(current / "sbsc.npz")
    with pytest.raises(ValueError, match=r"newer release.*Upgrade"):
        bs.load(repack(path, manifest | {"format_version": FORMAT_VERSION + 1}, arrays))


def test_a_file_cannot_name_code(current, tmp_path):
    manifest, arrays = unpacked(current / "sbsc.npz")
    changes = [
        (lambda m: m.update({"class": "subprocess.Popen"}), "cannot hold"),
        (lambda m: m["params"].update(noise={"type": "function", "name": "load"}), "cannot hold"),
        (lambda m: m["fitted"].update(predict=1), "invalid attribute"),
        (lambda m: m["fitted"].update(__class__=1), "invalid attribute"),
    ]
    for change, message in changes:
        changed = copy.deepcopy(manifest)
        change(changed["model"])
        with pytest.raises(ValueError, match=message):
            bs.load(repack(tmp_path / "model", changed, arrays))
    with pytest.raises(ValueError, match="pickled"):
        bs.load(repack(tmp_path / "model", manifest, arrays | {"array_0": np.array([{}])}))


def test_a_stored_pipeline_reads_no_other_file(tmp_path):
    assert reloaded(make_pipeline(bs.SIFTFeatures(), memory="cache"), tmp_path).memory is None
    with pytest.raises(ValueError, match="opens files"):
        bs.save(text.CountVectorizer(input="filename"), tmp_path / "model")


@pytest.mark.parametrize(
    "name", ["gamp_binary", "gamp_regressor", "gibbs_joint", "table", "sbsc", "sparse_dictionary"]
)
@pytest.mark.parametrize("is_old", [False, True])
def test_no_array_of_the_wrong_shape_reaches_a_prediction(current, is_old, name, tmp_path):
    path = (FIXTURES / "v3" if is_old else current) / f"{name}.npz"
    manifest, arrays = unpacked(path)
    expected, refused = output(name, bs.load(path)), 0
    for key, array in arrays.items():
        for wrong in (array[..., :-1], array[None]) if array.ndim else ():
            try:
                model = bs.load(repack(tmp_path / "model", manifest, arrays | {key: wrong}))
            except ValueError:
                refused += 1
            else:  # It was a record of the fit, such as its history.
                assert_array_equal(output(name, model), expected)
    assert refused >= 8


def _records(node, name):
    nodes = (parent[key] for parent, key in _leaves(node))
    return [
        each["fields"] for each in nodes if isinstance(each, dict) and each.get("class") == name
    ]


@pytest.mark.parametrize(
    ("record", "change"),
    [
        ("Term", {"size": 10**9}),
        ("Term", {"starts": {"type": "array", "name": "outside"}}),
        ("Posterior", {"model": None}),
        ("Posterior", {"shared_sets": [{"type": "array", "name": "outside"}]}),
        ("Schema", {"forced": {"type": "array", "name": "outside"}}),
        ("Schema", {"n_features": 4, "names": None}),
        ("Response", {"classes": None}),
        ("Doubt", {"finding": "{cause:>9999999999}"}),
        ("Doubt", {"finding": "{cause}" * 1000}),
    ],
)
def test_a_fit_whose_parts_contradict_each_other_is_refused(current, record, change, tmp_path):
    manifest, arrays = unpacked(current / "table.npz")
    _records(manifest, record)[0].update(change)
    with pytest.raises(ValueError, match="contradict each other"):
        bs.load(repack(tmp_path / "model", manifest, arrays | {"outside": np.array([0, 10**6])}))


def _leaves(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from _leaves(node[key])


@settings(max_examples=300)
@given(
    name=st.sampled_from(
        ["gamp_binary", "gamp_multiclass", "gibbs_counts", "table", "sbsc", "preprocessed"]
    ),
    is_old=st.booleans(),
    position=st.integers(0, 10**6),
    value=st.sampled_from([None, -1, 0, 10**12, 1e308, "x", [], {}, [[1]], {"type": "array"}]),
)
def test_any_edit_of_the_manifest_loads_or_is_refused(
    current, tmp_path_factory, is_old, name, position, value
):
    manifest, arrays = unpacked((FIXTURES / "v3" if is_old else current) / f"{name}.npz")
    leaves = list(_leaves(manifest))
    node, key = leaves[position % len(leaves)]
    node[key] = value
    path = repack(tmp_path_factory.getbasetemp() / "edited", manifest, arrays)
    try:
        model = bs.load(path)
    except ValueError as error:
        assert str(error).startswith("Cannot load")
        return
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            assert len(output(name, model)) == 6
        except ValueError as error:  # A bad option is reported when it is used.
            assert str(error)


@posix_only
@pytest.mark.parametrize(
    "accident",
    [
        "os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)",
        "resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))",  # As a full disk does.
    ],
)
def test_a_kill_or_a_full_disk_leaves_the_old_file_whole(current, accident, tmp_path):
    (tmp_path / "model").write_bytes(b"old")
    program = (
        "import os, resource, signal, sys, bayes_sparse as bs\n"
        f"model = bs.load(sys.argv[1])\n{accident}\nbs.save(model, 'model')"
    )
    command = [sys.executable, "-c", program, current / "sbsc.npz"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (tmp_path / "model").read_bytes() == b"old"
    if "SIGKILL" in accident:
        assert result.returncode == -9
    else:
        assert "Cannot write model: File too large. Nothing was changed." in result.stderr
        assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_equal_models_give_equal_bytes(current, tmp_path):
    bs.save(bs.load(current / "sbsc.npz"), tmp_path / "a")
    bs.save(bs.load(tmp_path / "a"), tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


@pytest.mark.filterwarnings("ignore::bayes_sparse.ApproximationWarning")
@pytest.mark.parametrize(
    "model",
    [
        bs.GAMPClassifier("laplace", "logistic", "max-sum"),
        bs.GAMPClassifier("bernoulli-gaussian-mixture", calibrate=False),
        bs.GAMPRegressor(always_include=np.array([1]), top_k=np.int32(2)),
        bs.SBSCClassifier("reweighted", 3, decision="paper", init="shared"),
        bs.SparseDictionary("l1", 3),
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.parametrize("data", [sparse.csr_matrix(X, dtype="f4"), 0 * X], ids=["sparse", "blank"])
def test_the_schema_admits_whatever_a_fit_produces(model, data, tmp_path):
    model.fit(data, TWO_CLASSES)
    assert_array_equal(output("", reloaded(model, tmp_path)), output("", model))


@pytest.mark.filterwarnings("ignore::bayes_sparse.ApproximationWarning", "ignore:Filled gaps")
@pytest.mark.parametrize(
    ("model", "y"),
    [
        (bs.GAMPClassifier(), TWO_CLASSES),
        (bs.GAMPClassifier(), THREE_CLASSES),
        (bs.GAMPClassifier(engine="gamp"), THREE_CLASSES),
        (bs.GAMPClassifier(multiclass="ovr", **make_fixtures.FEW_DRAWS), THREE_CLASSES),
        (bs.GAMPRegressor(likelihood="poisson"), make_fixtures.COUNTS),
        (bs.GAMPRegressor(likelihood="student-t"), X[:, 1]),
        (bs.GAMPRegressor("horseshoe"), X[:, 1]),
    ],
    ids=["binary", "joint", "joint-gamp", "ovr", "poisson", "student-t", "horseshoe"],
)
def test_a_loaded_model_says_all_that_the_fitted_one_did(model, y, tmp_path):
    again = reloaded(model.fit(make_fixtures.TABLE, y), tmp_path)
    np.testing.assert_equal(*(plain(vars(each)) for each in (again, model)))
    pd.testing.assert_frame_equal(again.summary(), model.summary())
    assert_array_equal(output("table", again), output("table", model))


def plain(value):
    """Every field, however deep, so that one which a file leaves out is missed."""
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    return (value.data, value.indices, value.indptr) if sparse.issparse(value) else value
