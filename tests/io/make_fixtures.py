"""Write a model file of each kind, with its outputs, into fixtures/v<format version>/.

    python -m tests.io.make_fixtures

Run it after each change to a format that is not yet released. The files of a released
version are never regenerated: they stand for the files that users hold.
"""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import bayes_sparse as bs
from bayes_sparse import models
from bayes_sparse.estimators import preprocessing as steps
from bayes_sparse.io.dataset import Layout
from bayes_sparse.io.store.model_file import FORMAT_VERSION, write_model

FIXTURES = Path(__file__).parent / "fixtures"
LAYOUT = Layout(6, None, tuple("1234567"), (1, 2, 3, 4, 5, 6), label="1")
_ROWS = np.arange(36)
GROUPS = _ROWS // 12
# A formula, so that the data does not depend on NumPy's random streams.
X = np.abs(np.sin((_ROWS[:, None] + 1) ** 1.5 * np.arange(1, 7))) + 2 * np.eye(6)[_ROWS % 3]
THREE_CLASSES = np.array(["a", "b", "c"])[_ROWS % 3]
TWO_CLASSES = (_ROWS % 3 == 0).astype(int)
COUNTS = (3 * X[:, 0]).astype(int)
TABLE = pd.DataFrame(
    {
        "x": np.where(_ROWS % 7 == 6, np.nan, X[:, 0]),
        "kind": np.array(["p", "q", "r", "s"])[_ROWS % 4],
        "day": pd.to_datetime(_ROWS**2, unit="D"),
    }
)
FOLLOW_UP = pd.DataFrame({"time": 1 + COUNTS, "event": _ROWS % 5 > 0, "strata": GROUPS})
KINSHIP = 1.0 * (GROUPS[:, None] == GROUPS)
FEW_DRAWS = {"engine": "gibbs", "max_iter": 20}  # To keep the files small.


def fitted_models():
    """Between them, these hold every class that a model file can."""
    components = {name: getattr(models, name)() for name in models.__all__ if name[0].isupper()}
    sbsc = bs.SBSCClassifier(n_atoms=4)
    preprocessed = make_pipeline(
        steps.MedianImputer(),
        steps.LogTransform(),
        steps.TfIdf(),
        steps.WithinGroupScaler(),
        steps.ColumnMajorImages((2, 3)),
        bs.SIFTFeatures((2, 3)),
        bs.SBSCClassifier(n_atoms=2, init="shared", whiten=False),
    )
    encoder = make_column_transformer((SimpleImputer(), ["x"]), (OneHotEncoder(), ["kind"]))
    with warnings.catch_warnings(), config_context(enable_metadata_routing=True):
        warnings.simplefilter("ignore", bs.ApproximationWarning)
        warnings.simplefilter("ignore", bs.io.DataWarning)
        return {
            "gamp_binary": bs.GAMPClassifier(engine="ep").fit(X, TWO_CLASSES),
            "gamp_multiclass": bs.GAMPClassifier(engine="gamp").fit(X, THREE_CLASSES),
            "gamp_regressor": bs.GAMPRegressor(engine="ep").fit(X, X[:, 0] + np.cos(_ROWS) / 10),
            "gibbs_joint": bs.GAMPClassifier(**FEW_DRAWS).fit(X, THREE_CLASSES),
            "gibbs_counts": bs.GAMPRegressor(likelihood="negative-binomial", **FEW_DRAWS).fit(
                X, COUNTS, offset=X[:, 1]
            ),
            "table": bs.GAMPClassifier(**FEW_DRAWS).fit(TABLE, TWO_CLASSES),
            "grouped": bs.GAMPRegressor(**FEW_DRAWS).fit(X, X[:, 0] + GROUPS, groups=TABLE["kind"]),
            "background": bs.GAMPRegressor(background=True, **FEW_DRAWS).fit(X, X[:, 0] + GROUPS),
            "kinship": bs.GAMPRegressor(**FEW_DRAWS).fit(X, X[:, 0] + GROUPS, kinship=KINSHIP),
            "ordinal_pairs": bs.GAMPClassifier(
                likelihood="ordinal", interactions=[(0, 1)], **FEW_DRAWS
            ).fit(X, _ROWS % 3),
            "slopes": bs.GAMPRegressor(slopes=[1], **FEW_DRAWS).fit(
                X, X[:, 0] + COUNTS, groups=GROUPS
            ),
            "table_curves": bs.GAMPRegressor(smooth=["x"], **FEW_DRAWS).fit(TABLE, X[:, 0] ** 2),
            "table_encoded": make_pipeline(encoder, bs.GAMPRegressor(engine="gamp")).fit(
                TABLE, X[:, 0]
            ),
            "table_survival": bs.GAMPSurvival(**FEW_DRAWS).fit(TABLE, FOLLOW_UP),
            "sbsc": sbsc.fit(X, THREE_CLASSES),
            "sparse_dictionary": bs.SparseDictionary(n_atoms=4).fit(X),
            "sift": bs.SIFTFeatures((2, 3)).fit(X),
            "preprocessed": preprocessed.fit(X, THREE_CLASSES, groups=GROUPS),
            "with_scaler": make_pipeline(StandardScaler(), bs.SBSCClassifier(n_atoms=4)).fit(
                X, TWO_CLASSES
            ),
            "unfitted": make_pipeline(
                *(
                    bs.GAMPClassifier(prior=value)
                    if hasattr(value, "sample_weights")
                    else bs.GAMPClassifier(likelihood=value)
                    for value in components.values()
                )
            ),
        }


def output(name, model):
    """What the model computes for some rows of X."""
    if name == "unfitted":
        return np.zeros(0)
    if name == "table_survival":
        return model.predict_survival(TABLE[:6], [1, 2, 3], strata=GROUPS[::6])
    method = next(m for m in ("predict_proba", "predict", "transform") if hasattr(model, m))
    with config_context(enable_metadata_routing=True):
        more = {"preprocessed": {"groups": GROUPS[:6]}, "gibbs_counts": {"offset": X[:6, 1]}}
        more["grouped"] = {"groups": ["p", "q", "r", "s", "new", "p"]}
        more |= {"kinship": {"kinship": KINSHIP[::6]}, "slopes": {"groups": GROUPS[::6]}}
        rows = TABLE if name.startswith("table") else X
        return getattr(model, method)(rows[:6], **more.get(name, {}))


def write_all(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for stale in folder.glob("*.npz"):
        stale.unlink()
    outputs = {}
    for name, model in fitted_models().items():
        write_model(model, folder / f"{name}.npz", LAYOUT if name == "preprocessed" else None)
        outputs[name] = output(name, model).round(10).tolist()
    (folder / "outputs.json").write_text(json.dumps(outputs) + "\n")


if __name__ == "__main__":
    write_all(FIXTURES / f"v{FORMAT_VERSION}")
