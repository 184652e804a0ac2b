"""The page that `--report` writes."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from sklearn.base import BaseEstimator

from bayes_sparse import __version__, plot
from bayes_sparse._runtime.arrays import Array
from bayes_sparse.cli import methods, summary
from bayes_sparse.cli.evaluation import ScoredPredictions, risks_by_group
from bayes_sparse.cli.figures import PLOTTED_FEATURES, features_png, png, standardising
from bayes_sparse.cli.model import FileModel
from bayes_sparse.cli.selection import (
    Rule,
    Table,
    as_table,
    ranked_rows,
    ratios_as_table,
    weight_scale,
    with_pairs,
)
from bayes_sparse.diagnostics.display import page, sections
from bayes_sparse.diagnostics.plots.comparison import plain
from bayes_sparse.diagnostics.plots.posterior import credible_sets
from bayes_sparse.io.atomic import atomic_write
from bayes_sparse.io.labels import label_text
from bayes_sparse.results.fitted import Fitted

if TYPE_CHECKING:
    from bayes_sparse.diagnostics.report import Report

_MOST_PLOTTED_CLASSES = 50
_MOST_PLOTTED_CURVES = 12


def write_report(
    path: str,
    title: str,
    model: FileModel,
    facts: Mapping[str, object],
    warnings: Sequence[str],
    *,
    table: Table | None = None,
    rule: Rule | None = None,
    ratios: pd.DataFrame | None = None,
    positive: str | None = None,
    evaluation: ScoredPredictions | None = None,
    check: "Report | None" = None,
    positions: Array | None = None,
) -> None:
    """Describe `model`, with its selected features, its scores or its check against MCMC."""
    outcome = {"outcome": model.layout.label} if model.layout.label else {}
    body = [page.facts(summary.readable({**outcome, **facts, **_baseline(evaluation)}))]
    if warnings := [*warnings, *_earlier_doubts(model, warnings)]:
        body += [page.heading("Warnings"), page.warnings(warnings)]
    if check is not None:
        body += _check(check)
    if model.fitted:
        fitted = model.gamp()
        body += [*sections.credible_sets(fitted), *_features(model, fitted, table, rule or Rule())]
        if positions is not None:
            picture = png(partial(credible_sets, positions=positions), model.final, size=(8, 3.2))
            caption = "Each variant's inclusion probability, at its position on the chromosome."
            body.append(page.side_by_side([page.figure(picture, caption, wide=True)]))
        if ratios is not None and len(ratios):
            body += _ratios(model, ratios, positive)
        if note := methods.source_of_predictions(fitted):
            body.append(page.paragraph(note))
        body += [*_curves(model, fitted), *sections.groups(fitted, weight_scale(model))]
        body += sections.background(fitted)
    if evaluation is not None:
        body += _predictions(evaluation)
    if model.fitted:
        text = methods.paragraph(model, facts, rule or Rule(), len(warnings))
        body += [*_diagnostics(model.final, fitted), page.heading("Methods"), page.paragraph(text)]
    elif hasattr(model.final, "dictionaries_"):
        body += _dictionaries(model.final)
    text = page.document(title, f"{model.description}, from bayes_sparse {__version__}", body)
    with atomic_write(path) as stream:
        stream.write(text.encode("utf-8", "backslashreplace"))


def _earlier_doubts(model: FileModel, warnings: Sequence[str]) -> list[str]:
    """What a loaded model warned of when it was fitted."""
    doubts = getattr(model.final, "doubts_", [])
    return [doubt for doubt in doubts if not any(doubt in warning for warning in warnings)]


def _baseline(evaluation: ScoredPredictions | None) -> dict[str, float]:
    """An accuracy means little without that of a model which knows nothing."""
    if evaluation is None or evaluation.predictions.classes is None:
        return {}
    counts = np.unique(evaluation.truth, return_counts=True)[1]
    return {"accuracy by the commonest class": float(counts.max() / counts.sum())}


def _features(model: FileModel, fitted: Fitted, table: Table | None, rule: Rule) -> Iterator[str]:
    yield page.heading("Selected features")
    table = as_table(model, ranked_rows(model, Rule())) if table is None else table
    if count := len(set(table["feature"])):
        cut = (
            f", and {sections.MOST_ROWS} rows are listed"
            if len(table["feature"]) > sections.MOST_ROWS
            else ""
        )
        yield page.paragraph(f"{count:,} of {model.final.n_features_in_:,} are selected{cut}.")
    else:
        yield page.paragraph("None is selected. These are the most probable.")
        table = as_table(model, ranked_rows(model, Rule(top=PLOTTED_FEATURES)))
    rows = pd.DataFrame(with_pairs(model, table, rule), dtype=object)
    rows = rows.rename(columns={"weight": "mean", "weight_std": "sd"})
    places = {name: j for j, name in enumerate(model.feature_names())}
    factors = standardising(fitted, rows.assign(feature=rows["feature"].map(places)))
    yield from sections.features(fitted, rows.assign(standardised=rows["mean"] * factors))
    caption = (
        "The most probable features, coloured by credible set. Their weights, in "
        f"{weight_scale(model)}, are the table's standardised ones: a number's is for one standard "
        "deviation, and a level or a feature with two values keeps its own."
    )
    yield page.side_by_side([page.figure(features_png(model), caption, wide=True)])


def _ratios(model: FileModel, rows: pd.DataFrame, positive: str | None) -> Iterator[str]:
    name = next(name for name in rows if name.endswith("_ratio"))
    yield page.heading(f"{name.replace('_', ' ').capitalize()}s")
    classes = getattr(model.final, "classes_", [])
    odds = f"The odds are of {positive or label_text(classes[1])}. " if len(classes) == 2 else ""
    curves = " Where there is a curve, they describe only its straight part."
    yield page.paragraph(
        f"{odds}A number's ratio is for one more unit, and a level's is against the level whose "
        "ratio is 1. The first ratio and its 95% interval allow for the chance that the feature "
        "has no effect, and the second suppose that it has one."
        + (curves if "curve_probability" in rows else "")
    )
    table = pd.DataFrame(ratios_as_table(rows[: sections.MOST_ROWS]), dtype=object)
    short = {"inclusion_probability": "probability", "credible_set": "set"}
    table = table.rename(columns=lambda x: str(short.get(x, x)).replace("_if_included", "_if_in"))
    yield page.table(table.dropna(axis=1, how="all"))
    if count := min(rows[f"{name}_if_included"].count(), PLOTTED_FEATURES):
        picture = png(partial(plot.ratios, top=count), rows, size=(7, 1.2 + 0.25 * count))
        yield page.side_by_side([page.figure(picture, "Ratios with 95% intervals.", wide=True)])


def _curves(model: FileModel, fitted: Fitted) -> Iterator[str]:
    """With three or more classes, each would need a curve of its own."""
    final, names = model.final, model.feature_names()
    if not fitted.schema.curves or fitted.response.n_scores > 1:
        return
    yield page.heading("Curves")
    features = fitted.schema.curved_features.tolist()
    probability, figures = np.ravel(final.curve_probability_), []
    for j in sorted(features, key=lambda j: -probability[j])[:_MOST_PLOTTED_CURVES]:
        if probability[j] > 0.5:
            picture = png(_curve, final, j, names[j], size=(4.8, 3.2))
            caption = (
                f"What {names[j]} adds to the {weight_scale(model)}. The probability that it is "
                f"not a line is {probability[j]:.2f}."
            )
            figures.append(page.figure(picture, caption))
    yield page.side_by_side(figures) if figures else page.paragraph("No effect is probably curved.")


def _curve(estimator: BaseEstimator, position: int, name: str, ax: Axes) -> None:
    plot.curve(estimator, position, ax=ax).set_xlabel(plain(name))


def _diagnostics(estimator: BaseEstimator, fitted: Fitted) -> Iterator[str]:
    yield from sections.diagnostics(fitted)
    if advice := methods.stricter_standard(fitted):
        yield page.paragraph(advice)
    if any(each.engine != "gibbs" for each in fitted.posteriors):  # Chains do not settle.
        picture = png(plot.convergence, estimator, size=(5, 3))
        yield page.side_by_side([page.figure(picture, "How far each iteration moved the answer.")])


def _dictionaries(estimator: BaseEstimator) -> Iterator[str]:
    yield page.heading("Dictionaries")
    classes, atoms = map(label_text, estimator.classes_), map(len, estimator.dictionaries_)
    yield page.table(pd.DataFrame({"class": list(classes), "atoms": list(atoms)}))
    if len(estimator.classes_) <= _MOST_PLOTTED_CLASSES:
        picture = png(plot.class_rates, estimator, size=(8, 4))
        caption = "Each class's Laplace rates. The lower the rate, the more it relies on the atom."
        yield page.side_by_side([page.figure(picture, caption, wide=True)])
    if len(estimator.tuning_["noise"]):
        yield page.heading("Diagnostics")
        yield page.paragraph("Noise levels tried on held-out training samples. The first was kept.")
        yield page.table(pd.DataFrame(estimator.tuning_))


def _predictions(evaluation: ScoredPredictions) -> Iterator[str]:
    yield page.heading("Held-out predictions" if evaluation.folds else "Predictions")
    truth, predicted = evaluation.truth, evaluation.predicted
    classes, probabilities = evaluation.predictions.classes, evaluation.predictions.probabilities
    figures = []
    if (survival := evaluation.predictions.survival) is not None:
        (time,) = evaluation.predictions.times
        picture = png(_risks, risks_by_group(truth, 1 - survival[:, 0, 0], time), size=(4.5, 4))
        caption = (
            f"Calibration: the risk of the event by time {time:g}, in groups of like risk. Honest "
            "risks lie along the diagonal."
        )
        figures.append(page.figure(picture, caption))
    elif classes is None:
        picture = png(_against_truth, truth, predicted, size=(4.5, 4))
        caption = "Calibration: true values should scatter evenly above and below the diagonal."
        figures.append(page.figure(picture, caption))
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
        figures.append(
            page.figure(picture, "Calibration: honest probabilities lie along the diagonal.")
        )
    yield page.side_by_side(figures)


def _against_truth(truth: Array, predicted: Array, ax: Axes) -> None:
    ax.axline((truth[0], truth[0]), slope=1, color="0.7", linewidth=1, zorder=0)
    ax.scatter(predicted, truth, s=12, alpha=0.6, linewidths=0)
    ax.set(xlabel="Prediction", ylabel="True value")


def _risks(risks: Array, ax: Axes) -> None:
    predicted, observed, low, high = risks
    ax.axline((0, 0), slope=1, color="0.7", linewidth=1, zorder=0)
    ax.vlines(predicted, low, high, alpha=0.5)
    ax.plot(predicted, observed, "o")
    ax.set(xlabel="Predicted risk", ylabel="Kaplan-Meier risk, with 90% interval")


def _check(report: "Report") -> Iterator[str]:
    yield page.heading("Check against MCMC")
    yield f'<div class="scroll">{report._repr_html_()}</div>'
    if not report.table.empty:
        panels = 2 + bool(report.table["fast_inclusion"].notna().any())
        picture = png(plot.fast_vs_mcmc, report, size=(3.4 * panels, 3.4), panels=panels)
        caption = "One point for each parameter. Where the two methods agree, it is on the line."
        yield page.side_by_side([page.figure(picture, caption, wide=True)])
