"""Figures made without pyplot, so that no window opens and no global state changes."""

import io
import warnings
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.cli.model import FileModel
from bayes_sparse.cli.selection import Rule, common_scale, ranked_rows
from bayes_sparse.diagnostics.plots.comparison import plain
from bayes_sparse.features.encoding import MISSING_LEVEL
from bayes_sparse.features.schema import NUMBER
from bayes_sparse.io.labels import label_text
from bayes_sparse.results.fitted import Fitted

PLOTTED_FEATURES = 20
_MOST_ROWS = 40  # A category has one for each level.
_LONGEST_NAME = 40


def png(
    draw: Callable[..., object], *data: object, size: tuple[float, float], panels: int = 1
) -> bytes:
    """The picture that `draw(*data, ax=...)` makes."""
    with warnings.catch_warnings():
        # A name in another script is drawn as boxes; the tables beside the figure spell it out.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(figsize=size, layout="constrained")
        draw(*data, ax=figure.subplots(1, panels))
        stream = io.BytesIO()
        figure.savefig(stream, format="png", dpi=130, metadata={"Software": None})
    return stream.getvalue()


def features_png(model: FileModel) -> bytes:
    """The leading rows of `select`: each one's probability, credible set and interval."""
    rows = ranked_rows(model, Rule(top=PLOTTED_FEATURES)).head(_MOST_ROWS)
    scale = standardising(model.gamp(), rows)
    weights = rows[["mean", "lower", "upper"]].mul(scale, 0)
    names = pd.Series(model.feature_names()).iloc[rows["feature"]].set_axis(rows.index)
    for column, form in (("level", " = {}"), ("class", " ({})")):
        if column in rows:
            names += (
                rows[column]
                .dropna()
                .map(label_text)
                .map(form.format)
                .reindex(rows.index, fill_value="")
            )
    return png(
        _features, rows.assign(name=names, **weights), size=(9, 1 + 0.2 * len(rows)), panels=2
    )


def standardising(fitted: Fitted, rows: pd.DataFrame) -> Array:
    """What each row's weight is multiplied by, so that a number's is for one standard deviation."""
    scale = common_scale(fitted)
    if limits := fitted.training_range:
        # A column's variance reaches this bound only if it has just two values, as yes and no do.
        layout, is_line = fitted.layout, fitted.layout.columns < fitted.schema.n_encoded
        (least, greatest), mean = limits.seen[:, layout.columns[is_line]], layout.centre[is_line]
        has_two = np.isclose((greatest - mean) * (mean - least), layout.scale[is_line] ** 2)
        has_two &= (greatest - least == 1) & (fitted.columns.kind[is_line] == NUMBER)
        scale[fitted.columns.feature[is_line][has_two]] = 1
    is_gap = rows["level"] == MISSING_LEVEL if "level" in rows else False
    return np.where(is_gap, 1, pd.Series(scale).reindex(rows["feature"]))  # A pair gets NaN.


def _features(rows: pd.DataFrame, ax: Sequence[Axes]) -> None:
    (left, right), places, sets = ax, range(len(rows)), rows["credible_set"]
    colours = ["0.6" if pd.isna(k) else f"C{k % 7}" for k in sets]  # C7 is grey too.
    bars = left.barh(places, rows["inclusion_probability"], height=0.7, color=colours)
    left.bar_label(bars, ["" if pd.isna(k) else f" set {k}" for k in sets], fontsize="small")
    names = (n if len(n) <= _LONGEST_NAME else n[: _LONGEST_NAME - 1] + "…" for n in rows["name"])
    left.set_yticks(places, list(map(plain, names)), fontsize="small")
    left.set(xlim=(0, 1.15), ylim=(len(rows) - 0.4, -0.6), xlabel="Inclusion probability")
    right.axvline(0, color="0.6", linewidth=1)
    right.hlines(places, rows["lower"], rows["upper"], colours, alpha=0.6, linewidth=2)
    right.scatter(rows["mean"], places, s=16, c=colours)
    right.set(ylim=left.get_ylim(), yticks=[], xlabel="Standardised weight: mean and 95% interval")
