"""What a model file stores about the table, and the file, that the model was fitted to."""

from bayes_sparse.io.store.field_types import NONE, Arrays, Length, ListOf, Stored, floats

TABLE_RECORDS = {
    "TableEncoding": Stored(
        "estimators.glm.table",
        {
            "names": ListOf(str, "features"),
            "kinds": ListOf(str, "features"),
            "levels": ListOf(ListOf(str, None), "features"),
            "gaps": Arrays("i", ("features",)),
            "fill": floats("columns"),
            "is_sparse": bool,
        },
        lambda encoding: (
            len(encoding.feature) == len(encoding.fill)
            and all(len(set(levels)) == len(levels) for levels in encoding.levels)
        ),
    ),
}

_TEXT = (NONE, str)
FILE_LAYOUT = {
    "n_features": (NONE, Length("features")),
    "feature_names": (NONE, ListOf(str, "features")),
    "columns": (NONE, ListOf(str, "columns")),
    "feature_columns": (NONE, ListOf(int, "features")),
    "label": _TEXT,
    "id": _TEXT,
    "groups": _TEXT,
    "samples_in_columns": bool,
    "index_base": (NONE, int),
    "offset": _TEXT,
    "held_out": (NONE, dict),
    "text_features": (NONE, ListOf(int, None)),
}
