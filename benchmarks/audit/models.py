"""The outcomes. A model draws y from the effects, and says how predictions of it are scored."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.optimize import brentq
from scipy.special import expit, ndtr, softmax, xlogy
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression, PoissonRegressor, RidgeCV
from sklearn.utils.class_weight import compute_sample_weight

from benchmarks.audit.case import Array, Columns, Effects, Outcome
from benchmarks.audit.columns import log_uniform
from benchmarks.audit.effects import standardised
from benchmarks.audit.terms import Model, curved, grouped, paired

LARGEST_LOG_RATIO = 4.0  # No row's mean count is further than this from the typical row's.


def _for_ridge(columns: Columns) -> tuple[Array, Array]:
    """Training and held-out rows, of which a typical one has length 1."""
    X, n = columns.numbers, columns.n_train
    X = X - X[:n].mean(axis=0) if columns.is_sparse else standardised(X, n)
    X = X / np.sqrt(np.sum(X[:n] ** 2) / n)
    return X[:n], X[n:]


def _signal(parts: Array, precision: Array) -> dict[str, Array]:
    precision = np.atleast_2d(precision)
    return {"signal": parts * np.sqrt(precision)[..., None], "precision": precision}


def amounts(
    rng: Generator,
    columns: Columns,
    effects: Effects,
    is_heavy: bool = False,
    is_weak: bool = False,
    background: Array | float = 0.0,
) -> Outcome:
    """`background` is added to each row, in deviations of the noise."""
    rows, n = len(columns.numbers), columns.n_train
    ratio, unit = log_uniform(rng, 0.5, 5), 10 ** rng.uniform(-2, 4)
    if is_weak:  # A typical effect is a few standard errors.
        ratio = rng.uniform(2.5, 6) * np.sqrt(len(effects.active) / n)
    noise = background + (rng.standard_t(4, rows) if is_heavy else rng.standard_normal(rows))
    by_row = {"offset": unit * rng.standard_normal(rows)} if rng.random() < 0.1 else {}
    rest = unit * (rng.uniform(-10, 10) + ratio * effects.parts.sum(axis=1) + noise)

    def losses(model: Any, X: Any, given: dict[str, Array]) -> dict[str, float]:
        train, test = _for_ridge(columns)
        means = {
            "model": model.predict(X, **given) - given.get("offset", 0),
            "ridge": RidgeCV(np.logspace(-3, 3, 13)).fit(train, rest[:n]).predict(test),
            "constant": rest[:n].mean(),
        }
        return {name: float(np.mean((rest[n:] - mean) ** 2)) for name, mean in means.items()}

    likelihood = "student-t" if is_heavy else "gaussian"
    return Outcome(
        f"{likelihood}, signal {ratio:.1f} times the noise",
        rest + by_row.get("offset", 0),
        "GAMPRegressor",
        {"likelihood": likelihood},
        **_signal(ratio * effects.parts, np.full(rows, 1 / noise.var())),
        losses=losses,
        by_row=by_row,
        has_intervals=True,
    )


def polygenic(rng: Generator, columns: Columns, effects: Effects) -> Outcome:
    """Every number also has an effect, of less than one standard error.

    Categories have none, since tiny effects of many levels would add up to a true effect.
    """
    is_number, n = np.bincount(columns.feature)[columns.feature] == 1, columns.n_train
    Z = standardised(columns.numbers[:, is_number], n)
    size = min(rng.uniform(0.3, 0.8) / np.sqrt(n), np.sqrt(rng.uniform(0.2, 1) / Z.shape[1]))
    outcome = amounts(rng, columns, effects, background=Z @ rng.normal(0, size, Z.shape[1]))
    return replace(outcome, description=f"{outcome.description}, with a background")


def related(rng: Generator, columns: Columns, effects: Effects) -> Outcome:
    """Rows that are alike in some columns are alike in their outcomes, as relatives are."""
    Z = standardised(columns.numbers, columns.n_train)
    ancestry = np.tanh(Z @ rng.standard_normal((Z.shape[1], 30)) / np.sqrt(Z.shape[1]))
    family = np.eye(len(Z) // 5)[rng.integers(len(Z) // 5, size=len(Z))]
    root = np.hstack([ancestry / np.sqrt(30), family / np.sqrt(2)])
    outcome = amounts(rng, columns, effects, background=root @ rng.standard_normal(root.shape[1]))
    return replace(outcome, description=f"{outcome.description}, related", kinship=root @ root.T)


def counts(rng: Generator, columns: Columns, effects: Effects, is_poisson: bool = True) -> Outcome:
    rows, n = len(columns.numbers), columns.n_train
    typical, score = log_uniform(rng, 0.3, 1e5 if is_poisson else 1e3), effects.parts.sum(axis=1)
    size = min(rng.uniform(0.3, 1), LARGEST_LOG_RATIO / np.abs(score).max(initial=1))
    by_row = {"offset": rng.normal(0, 0.7, rows)} if rng.random() < 0.35 else {}
    exposure = np.exp(by_row.get("offset", np.zeros(rows)))
    mean, concentration = typical * exposure * np.exp(size * score), log_uniform(rng, 1, 10)
    y = rng.poisson(mean if is_poisson else rng.gamma(concentration, mean / concentration))
    dispersion = 0 if is_poisson else 1 / concentration

    def deviance(predicted: Array) -> float:
        seen = y[n:]
        if is_poisson:
            rest = seen - predicted
        else:
            ratio = (seen + concentration) / (predicted + concentration)
            rest = (seen + concentration) * np.log(ratio)
        return float(2 * np.mean(xlogy(seen, seen / predicted) - rest))

    def losses(model: Any, X: Any, given: dict[str, Array]) -> dict[str, float]:
        (train, test), rate = _for_ridge(columns), y[:n].sum() / exposure[:n].sum()
        ridge = PoissonRegressor(alpha=(1 / rate + dispersion) / n)
        ridge.fit(train, (y / exposure)[:n] / rate, exposure[:n])
        return {
            "model": deviance(model.predict(X, **given)),
            "ridge": deviance(rate * exposure[n:] * ridge.predict(test)),
            "constant": deviance(rate * exposure[n:]),
        }

    likelihood = "poisson" if is_poisson else "negative-binomial"
    return Outcome(
        f"{likelihood} counts near {typical:.2g}",
        y,
        "GAMPRegressor",
        {"likelihood": likelihood},
        **_signal(size * effects.parts, mean / (1 + dispersion * mean)),
        losses=losses,
        by_row=by_row,
        useful_rows=y[:n].sum(),
        has_intervals=True,
        is_coarse=typical < 30,
    )


def _log_losses(columns: Columns, y: Array, class_weight: str | None) -> Callable[..., Any]:
    def losses(model: Any, X: Any, given: dict[str, Array]) -> dict[str, float]:
        (train, test), n = _for_ridge(columns), columns.n_train
        ridge = LogisticRegression(C=4.0, class_weight=class_weight).fit(train, y[:n])
        shares = np.bincount(y[:n], compute_sample_weight(class_weight, y[:n])) / n
        chances = {
            "model": model.predict_proba(X, **given),
            "ridge": ridge.predict_proba(test),
            "constant": np.tile(shares, (len(test), 1)),
        }
        weight, rows = compute_sample_weight(class_weight, y[n:]), np.arange(len(test))
        return {
            name: float(np.average(-np.log(p[rows, y[n:]] + 1e-300), weights=weight))
            for name, p in chances.items()
        }

    return losses


def two_classes(
    rng: Generator, columns: Columns, effects: Effects, link: str, is_rare: bool = False
) -> Outcome:
    n, is_probit = columns.n_train, link == "probit"
    size, cdf = log_uniform(rng, 0.7, 3) * (1 if is_probit else 1.7), ndtr if is_probit else expit
    share = max(rng.uniform(0.01, 0.05), 12 / n) if is_rare else rng.uniform(0.3, 0.7)
    score = size * effects.parts.sum(axis=1)
    score += brentq(lambda shift: cdf(score[:n] + shift).mean() - share, -1e3, 1e3)
    p, y = np.clip(cdf(score), 1e-12, 1 - 1e-12), (rng.random(len(score)) < cdf(score)) * 1
    class_weight = "balanced" if is_rare and rng.random() < 0.5 else None
    return Outcome(
        f"{link}, {y[:n].sum()} events" + ", balanced by class_weight" * bool(class_weight),
        y,
        "GAMPClassifier",
        {"likelihood": link, "class_weight": class_weight},
        **_signal(
            size * effects.parts, norm.pdf(score) ** 2 / (p - p**2) if is_probit else p - p**2
        ),
        losses=_log_losses(columns, y, class_weight),
        useful_rows=2 * np.bincount(y[:n]).min(),
    )


def several_classes(rng: Generator, columns: Columns, effects: Effects) -> Outcome:
    count = rng.integers(3, 5)
    loadings = rng.standard_normal((count, 1, len(effects.active)))
    if effects.description == "a pair that cancels":
        loadings[..., 1] = loadings[..., 0]
    parts = log_uniform(rng, 1, 3) * effects.parts * (loadings - loadings.mean(axis=0))
    scores = parts.sum(axis=2)
    y, p = (scores + rng.gumbel(size=scores.shape)).argmax(axis=0), softmax(scores, axis=0)
    return Outcome(
        f"{count} classes",
        y,
        "GAMPClassifier",
        {},
        # A class's score counts against those of the classes that the row might otherwise have.
        **_signal(parts - (p[..., None] * parts).sum(axis=0), p * (1 - p)),
        losses=_log_losses(columns, y, None),
    )


def ordered_classes(rng: Generator, columns: Columns, effects: Effects) -> Outcome:
    count, size = rng.integers(3, 8), log_uniform(rng, 1, 4)
    latent = size * effects.parts.sum(axis=1) + rng.logistic(size=len(effects.parts))
    shares = np.cumsum(rng.uniform(1, 3, count))
    y = np.digitize(latent, np.quantile(latent[: columns.n_train], shares[:-1] / shares[-1]))
    return Outcome(
        f"{count} ordered classes",
        y,
        "GAMPClassifier",
        {"likelihood": "ordinal"},
        # A logistic variable's information is a third, and less of it survives a strong signal.
        **_signal(size * effects.parts, np.full(len(y), 1 / (4 + size))),
        losses=_log_losses(columns, y, None),
    )


def matched(rng: Generator, columns: Columns, effects: Effects) -> Outcome:
    """Sets with one case each. The loss is the log loss of which row of a set is its case."""
    rows, n, size = len(columns.numbers), columns.n_train, log_uniform(rng, 0.7, 2)
    per_set, score = rng.integers(2, 6), size * effects.parts.sum(axis=1)
    sets = np.append(np.arange(n) // per_set, n + np.arange(rows - n) // per_set)
    noisy = pd.Series(score + rng.gumbel(size=rows))
    y = (noisy == noisy.groupby(sets).transform("max")).to_numpy() * 1

    def within_sets(scores: Array, sets: Array) -> Array:
        odds = pd.Series(np.exp(scores))
        return (odds / odds.groupby(sets).transform("sum")).to_numpy()

    def losses(model: Any, X: Any, given: dict[str, Array]) -> dict[str, float]:
        train, test = _for_ridge(columns)
        scores = {
            "model": model.decision_function(X),
            "ridge": LogisticRegression(C=4.0).fit(train, y[:n]).decision_function(test),
            "constant": np.zeros(len(test)),
        }
        return {
            name: float(-np.log(within_sets(z, sets[n:])[y[n:] == 1]).mean())
            for name, z in scores.items()
        }

    p = within_sets(score, sets)
    return Outcome(
        f"matched sets of {per_set}",
        y,
        "GAMPClassifier",
        {"likelihood": "logistic"},
        **_signal(size * effects.parts, p * (1 - p) / 2),  # Only differences within a set count.
        losses=losses,
        by_row={"groups": sets},
        useful_rows=n // per_set,
    )


def survival(
    rng: Generator, columns: Columns, effects: Effects, is_coarse: bool = False
) -> Outcome:
    """Weibull times. The loss is the log loss of whether the event comes by a middle time."""
    rows, n, score = len(columns.numbers), columns.n_train, effects.parts.sum(axis=1)
    size = min(log_uniform(rng, 0.4, 1.5), 2 * LARGEST_LOG_RATIO / np.abs(score).max(initial=1))
    has_strata, has_entry, has_ties = (rng.random(3) < 0.25).tolist()
    has_entry, has_ties = has_entry and not is_coarse, has_ties or is_coarse
    strata = np.arange(rows) % (3 if has_strata else 1)
    # Until the last step, time is measured in the first stratum's cumulative baseline hazard.
    baseline, length = 2.0**strata, log_uniform(rng, 0.3, 3)
    rate, entry = baseline * np.exp(size * score), has_entry * rng.uniform(0, length / 2, rows)
    wait, watched = rng.exponential(1 / rate), rng.uniform(0, 2 * length, rows)
    event, exposure = wait <= watched, np.minimum(wait, watched)
    middle = np.median((entry + exposure)[:n])
    step, shape = 1e-9 + has_ties * middle / 30, log_uniform(rng, 0.5, 2)
    if is_coarse:  # As with a visit in each year, at which a quarter to a half of the rows end.
        step = middle / rng.integers(1, 3)
        watched = np.ceil(watched / step) * step
        event, exposure = wait <= watched, np.minimum(wait, watched)
    start, stop = np.floor(entry / step) * step, np.ceil((entry + exposure) / step) * step
    fields = {"time": stop**shape, "event": event, "entry": start**shape, "strata": strata}
    fields = {name: x for name, x in fields.items() if name != "strata" or has_strata}

    def losses(model: Any, X: Any, given: dict[str, Array]) -> dict[str, float]:
        """The ridge and the constant are told the shape of the baseline hazard."""
        (train, test), at_risk = _for_ridge(columns), (baseline * exposure)[:n]
        overall = event[:n].sum() / at_risk.sum()
        ridge = PoissonRegressor(alpha=1 / (4 * event[:n].sum()))
        ridge.fit(train, event[:n] / at_risk / overall, at_risk)
        given = given | ({"strata": strata[n:]} if has_strata else {})
        hazard = overall * baseline[n:] * middle
        chances = {
            "model": model.predict_survival(X, (middle + 1e-7) ** shape, **given)[:, 0],
            "ridge": np.exp(-hazard * ridge.predict(test)),
            "constant": np.exp(-hazard),
        }
        return {
            name: float(-np.mean(np.log(np.where(wait[n:] > middle, p, 1 - p) + 1e-300)))
            for name, p in chances.items()
        }

    extras = ", strata" * has_strata + ", delayed entry" * has_entry + ", ties" * has_ties
    extras += " by the year" * is_coarse
    return Outcome(
        f"survival, {event[:n].sum()} events{extras}",
        np.rec.fromarrays(list(fields.values()), names=list(fields)),
        "GAMPSurvival",
        {},
        # The chance of an event, less what an unknown baseline costs where hazards differ much.
        **_signal(size * effects.parts, -np.expm1(-rate * watched) / (1 + size**2)),
        losses=losses,
        useful_rows=event[:n].sum(),
    )


BASES: list[Model] = [amounts, amounts, counts, partial(two_classes, link="logistic")]
# Each model, and how often it is drawn.
MODELS: dict[str, tuple[Model, float]] = {
    "gaussian": (amounts, 6),
    "weak effects": (partial(amounts, is_weak=True), 3),
    "a background": (polygenic, 3),
    "related rows": (related, 1.5),
    "student-t": (partial(amounts, is_heavy=True), 1.5),
    "poisson": (counts, 3),
    "negative-binomial": (partial(counts, is_poisson=False), 1.5),
    "probit": (partial(two_classes, link="probit"), 3),
    "logistic": (partial(two_classes, link="logistic"), 2),
    "rare events": (partial(two_classes, link="logistic", is_rare=True), 2),
    "several classes": (several_classes, 1),
    "groups": (partial(grouped, models=BASES), 2),
    "curves": (partial(curved, models=BASES), 1.5),
    "nested groups": (partial(grouped, models=BASES, is_nested=True), 0.7),
    "slopes": (partial(grouped, models=BASES, has_slopes=True), 0.7),
    "interactions": (partial(paired, models=BASES), 1),
    "ordered classes": (ordered_classes, 1),
    "matched sets": (matched, 0.7),
    "survival": (survival, 2),
    "survival with heavy ties": (partial(survival, is_coarse=True), 0.7),
    "survival in groups": (partial(grouped, models=[survival]), 0.4),
    "survival with curves": (partial(curved, models=[survival]), 0.4),
}
