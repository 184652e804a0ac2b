"""What a notebook and a report both say of a fit, as pieces of a page."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from bayes_sparse.diagnostics.display import methods, page
from bayes_sparse.results import selection, tables
from bayes_sparse.results.fitted import Fitted

MOST_ROWS = 500
_MOST_MEMBERS = 30
_LEADING_FEATURES, _LEADING_ROWS, _LEADING_SETS = 10, 20, 5  # What a notebook has room for.
_HEADINGS = {  # Of a table of features, in order. Short ones let it fit on a printed page.
    **{name: name for name in ("feature", "level", "class")},
    "inclusion_probability": "probability",
    "curve_probability": "of a curve",
    "mean": "weight",
    **{name: name for name in ("sd", "lower", "upper", "standardised")},
    "credible_set": "set",
}


def for_notebook(fitted: Fitted, title: str) -> str:
    summary = tables.summary(fitted, 0.95)
    order = np.argsort(-summary["inclusion_probability"].to_numpy(), kind="stable")
    leading = summary.index[order].unique()[:_LEADING_FEATURES]
    rows = summary.loc[leading].head(_LEADING_ROWS).reset_index()
    what = {"model": methods.kind_of_model(fitted), "features": f"{fitted.schema.n_features:,}"}
    if fitted.n_rows:
        what["samples"] = f"{fitted.n_rows:,}"
    doubts = list(map(str, fitted.doubts))
    return page.fragment(
        title,
        [
            page.facts(what),
            *([page.warnings(doubts)] if doubts else []),
            page.heading("Leading features"),
            *features(fitted, rows),
            page.paragraph("summary() lists every feature, and methods() describes the model."),
            *credible_sets(fitted, _LEADING_SETS),
            *groups(fitted, "the score's units"),
            *background(fitted),
            *diagnostics(fitted),
        ],
    )


def features(fitted: Fitted, rows: pd.DataFrame) -> Iterator[str]:
    """From rows of `summary()`, with the feature as a column."""
    classes = fitted.response.classes
    has_two = classes is not None and len(classes) == 2
    yield page.paragraph(
        "The probability is that of the feature's being in the model. Lower and upper bound the "
        "weight's central 95% interval."
        + (f" Positive weights point to {classes[1]}." if classes is not None and has_two else "")
    )
    if fitted.response.is_ordered and classes is not None:
        yield page.paragraph(f"Positive weights point to the later classes, up to {classes[-1]}.")
    shown = rows.filter(list(_HEADINGS)).head(MOST_ROWS).dropna(axis=1, how="all")
    yield page.table(shown.rename(columns=_HEADINGS))
    for scale, own in rows.groupby("scale", sort=False) if "scale" in rows else ():
        names = methods.listed(list(map(str, own["feature"].unique())))
        yield page.paragraph(f"In {scale}: {names}.")


def credible_sets(fitted: Fitted, most: int = MOST_ROWS) -> Iterator[str]:
    """A set of one says only that its feature is sure, which the table of features shows too."""
    if not fitted.priors[0].has_spike:
        return
    yield page.heading("Credible sets")
    sets, names, inclusion = selection.credible_sets(fitted), fitted.schema.labels, fitted.inclusion
    shared = {k: x[np.argsort(-inclusion[x])] for k, x in enumerate(sets) if len(x) > 1}
    if shared:
        yield page.paragraph(
            "Each of these sets holds at least one feature that matters, with probability 0.95, "
            "and the data cannot tell its members apart. Each one's own probability is in brackets."
        )
        members = [
            methods.listed([f"{names[j]} ({inclusion[j]:.2f})" for j in each], _MOST_MEMBERS)
            for each in shared.values()
        ]
        table = {"set": list(shared), "size": list(map(len, shared.values())), "features": members}
        yield page.table(pd.DataFrame(table).head(most))
        if len(shared) > most:
            yield page.paragraph(f"There are {len(shared) - most:,} more such sets.")
    if alone := [str(names[each[0]]) for each in sets if len(each) == 1]:
        listed = methods.listed(alone, _MOST_MEMBERS)
        yield page.paragraph(f"Each of these is 95% sure to matter by itself: {listed}.")
    if not sets:
        yield page.paragraph("No feature, and no set of correlated ones, is 95% sure to matter.")


def groups(fitted: Fitted, scale: str) -> Iterator[str]:
    if fitted.group_scale:
        yield page.heading("Groups")
        yield page.paragraph(
            "Each group has an intercept, and in a row named feature|groups a slope. The table "
            f"gives their standard deviation, in {scale}. The sampler also gives its 95% interval."
        )
        table = tables.group_summary(fitted, 0.95).dropna(axis=1)
        yield page.table(table.rename(columns={"mean": "scale", "n_groups": "count"}).reset_index())


def background(fitted: Fitted) -> Iterator[str]:
    if sentences := methods.background(fitted):
        yield page.heading("Background")
        yield page.paragraph(sentences)


def diagnostics(fitted: Fitted) -> Iterator[str]:
    """Classes that were fitted apart have a posterior each."""
    priors = map(methods.component, fitted.priors)
    likelihoods = (methods.component(model.likelihood) for model in fitted.models)
    yield page.heading("Diagnostics")
    yield page.facts(
        {
            "engine": ", ".join(sorted({each.engine for each in fitted.posteriors})),
            "converged": "yes" if fitted.converged else "no",
            "prior": methods.listed(list(dict.fromkeys(priors))),
            "likelihood": methods.listed(list(dict.fromkeys(likelihoods))),
        }
    )
    yield page.paragraph(" ".join(methods.engine(fitted)))
