"""The page that `--report` writes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from sklearn.base import BaseEstimator

from bayes_sparse import __version__, plot
from bayes_sparse._runtime.arrays import Array
from bayes_sparse.cli import page, summary
from bayes_sparse.cli.advice import for_the_shell
from bayes_sparse.cli.evaluation import Evaluation
from bayes_sparse.cli.figures import PLOTTED_FEATURES, features_png, png
from bayes_sparse.cli.model import Model
from bayes_sparse.cli.selection import Table, as_table, credible_sets, ranked_rows, weight_scale
from bayes_sparse.io.atomic import atomic_write
from bayes_sparse.io.labels import label_text

if TYPE_CHECKING:
    from bayes_sparse.diagnostics.report import Report

_MOST_ROWS = 500
_MOST_PLOTTED_CLASSES = 50


def write_report(
    path: str,
    title: str,
    model: Model,
    facts: Mapping[str, object],
    warnings: Sequence[str],
    *,
    table: Table | None = None,
    evaluation: Evaluation | None = None,
    check: "Report | None" = None,
) -> None:
    """Describe `model`, with its selected features, its scores or its check against MCMC."""
    body = [page.facts(summary.readable(facts))]
    if warnings := [*warnings, *_earlier_doubts(model, warnings)]:
        body += [page.heading("Warnings"), page.warnings(warnings)]
    if evaluation is not None:
        body += _predictions(evaluation)
    if check is not None:
        body += _check(check)
    if hasattr(model.final, "inclusion_probability_"):
        body += [*_features(model, table), *_diagnostics(model.final)]
    elif hasattr(model.final, "dictionaries_"):
        body += _dictionaries(model.final)
    text = page.document(title, f"{model.description}, from bayes_sparse {__version__}", body)
    with atomic_write(path) as stream:
        stream.write(text.encode("utf-8", "backslashreplace"))


def _earlier_doubts(model: Model, warnings: Sequence[str]) -> list[str]:
    """What a loaded model warned of when it was fitted."""
    doubts = map(for_the_shell, getattr(model.final, "doubts_", []))
    return [doubt for doubt in doubts if not any(doubt in warning for warning in warnings)]


def _features(model: Model, table: Table | None) -> Iterator[str]:
    yield page.heading("Credible sets")
    sets = credible_sets(model.final, model.feature_names(), most=30)
    if sets["size"]:
        yield page.paragraph(
            "Each set holds at least one feature that matters, with probability 0.95. The data "
            "cannot tell its members apart. Each one's own probability is in brackets."
        )
        yield page.table({name: rows[:_MOST_ROWS] for name, rows in sets.items()})
    else:
        yield page.paragraph("No feature, and no set of correlated ones, is 95% sure to matter.")
    yield page.heading("Selected features")
    table = as_table(model, ranked_rows(model)) if table is None else table
    if count := len(set(table["feature"])):
        cut = f", and {_MOST_ROWS} rows are listed" * (len(table["feature"]) > _MOST_ROWS)
        yield page.paragraph(f"{count:,} of {model.final.n_features_in_:,} are selected{cut}.")
    else:
        yield page.paragraph("None is selected. These are the most probable.")
        table = as_table(model, ranked_rows(model, top=PLOTTED_FEATURES))
    classes = getattr(model.final, "classes_", [])
    yield page.paragraph(
        "The inclusion probability is the model's probability that a weight is not 0. Lower and "
        "upper bound its central 95% interval, on the scale named."
        + (f" Positive weights point to {label_text(classes[1])}." if len(classes) == 2 else "")
    )
    shown = [name for name in ("feature", "level") if name in table] + list(table)
    used = (name for name in shown if name != "group" and any(x is not None for x in table[name]))
    yield page.table({name: table[name][:_MOST_ROWS] for name in used})
    caption = (
        "The most probable features, coloured by credible set, with their weights on a common "
        f"scale, in {weight_scale(model)}."
    )
    yield page.side_by_side([page.figure(features_png(model), caption, wide=True)])


def _diagnostics(estimator: BaseEstimator) -> Iterator[str]:
    yield page.heading("Diagnostics")
    yield page.facts(summary.readable(facts := summary.of_fit(estimator)))
    if shortfall := summary.sampling_shortfall(estimator):
        yield page.paragraph(shortfall)
    if facts["engine"] != ["gibbs"]:  # Chains wander, and do not settle.
        picture = png(plot.convergence, estimator, size=(5, 3))
        yield page.side_by_side([page.figure(picture, "How far each iteration moved the answer.")])


def _dictionaries(estimator: BaseEstimator) -> Iterator[str]:
    yield page.heading("Dictionaries")
    yield page.table(
        {
            "class": list(map(label_text, estimator.classes_)),
            "atoms": list(map(len, estimator.dictionaries_)),
        }
    )
    if len(estimator.classes_) <= _MOST_PLOTTED_CLASSES:
        picture = png(plot.class_rates, estimator, size=(8, 4))
        caption = "Each class's Laplace rates. The lower the rate, the more it relies on the atom."
        yield page.side_by_side([page.figure(picture, caption, wide=True)])
    if len(estimator.tuning_["noise"]):
        yield page.heading("Diagnostics")
        yield page.paragraph("Noise levels tried on held-out training samples. The first was kept.")
        yield page.table({name: values.tolist() for name, values in estimator.tuning_.items()})


def _predictions(evaluation: Evaluation) -> Iterator[str]:
    yield page.heading("Held-out predictions" if evaluation.folds else "Predictions")
    truth, predicted = evaluation.truth, evaluation.predicted
    classes, probabilities = evaluation.predictions.classes, evaluation.predictions.probabilities
    figures = []
    if classes is None:
        picture = png(_against_truth, truth, predicted, size=(4.5, 4))
        figures.append(page.figure(picture, "Each sample's prediction against its true value."))
    elif len(classes) <= _MOST_PLOTTED_CLASSES:
        names = np.array([*map(label_text, classes), "(unknown)"])
        if truth.min() >= 0 and classes.dtype.kind in "iu":
            names = classes  # Numbers keep their order.
        picture = png(plot.confusion, names[truth], names[predicted], size=(4.8, 4))
        figures.append(page.figure(picture, "Which classes are taken for which."))
    if probabilities is not None:
        outcomes = truth[:, None] == np.arange(probabilities.shape[1])
        scored = slice(1 if probabilities.shape[1] == 2 else 0, None)
        pairs = outcomes[:, scored].ravel(), probabilities[:, scored].ravel()
        picture = png(plot.calibration, *pairs, size=(4.8, 4))
        figures.append(page.figure(picture, "Honest probabilities lie along the diagonal."))
    yield page.side_by_side(figures)


def _against_truth(truth: Array, predicted: Array, ax: Axes) -> None:
    ax.axline((truth[0], truth[0]), slope=1, color="0.7", linewidth=1, zorder=0)
    ax.scatter(truth, predicted, s=12, alpha=0.6, linewidths=0)
    ax.set(xlabel="True value", ylabel="Prediction")


def _check(report: "Report") -> Iterator[str]:
    yield page.heading("Check against MCMC")
    yield f'<div class="scroll" style="max-height: none">{report._repr_html_()}</div>'
    if not report.table.empty:
        panels = 2 + bool(report.table["fast_inclusion"].notna().any())
        picture = png(plot.fast_vs_mcmc, report, size=(3.4 * panels, 3.4), panels=panels)
        caption = "One point for each parameter. Where the two methods agree, it is on the line."
        yield page.side_by_side([page.figure(picture, caption, wide=True)])
