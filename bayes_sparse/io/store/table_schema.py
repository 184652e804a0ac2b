"""What a model file stores about the table, and the file, that the model was fitted to."""

from bayes_sparse.features.kinds import DATE, NUMBER
from bayes_sparse.io.store.field_types import NONE, Arrays, Length, ListOf, Stored, floats

TABLE_RECORDS = {
    "TableEncoding": Stored(
        "features.encoding",
        {
            "names": ListOf(str, "features"),
            "kinds": ListOf(str, "features"),
            "levels": ListOf(ListOf(str, None), "features"),
            "gaps": Arrays("i", ("features",)),
            "fill": floats("columns"),
            "is_sparse": bool,
            "forms": ListOf(str, "features"),
            "decimal_commas": ListOf(int, None),
            "with_indicator": ListOf(int, None),
        },
        lambda encoding: (
            len(encoding.feature) == len(encoding.fill)
            and all(encoding.kinds[j] in (NUMBER, DATE) for j in encoding.with_indicator)
            and min(encoding.with_indicator, default=0) >= 0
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
    "forms": (NONE, ListOf(str, "features")),
    "label_form": _TEXT,
    "roles": (NONE, dict),
    "event_value": _TEXT,
}
