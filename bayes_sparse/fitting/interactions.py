"""Choosing the pairs of features that a fit considers, and their prior odds.

A quick fit without pairs says which features are in, and leaves residuals. A pair is likelier when
its parts are in (Chipman 1996). One matrix product scores every pair against the residuals, and
only the most promising get columns. The rest count as out, so the prior still pays for the search.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.errors import DataWarning, warn
from bayes_sparse._runtime.threads import single_threaded_blas
from bayes_sparse._runtime.wording import option
from bayes_sparse.features.curves import dense_columns
from bayes_sparse.features.pairs import Pair, products, with_products
from bayes_sparse.features.schema import LEVEL, NUMBER, SECOND_LEVEL, DesignColumns, Schema
from bayes_sparse.fitting.approximation import approximate
from bayes_sparse.fitting.default_model import PairOdds
from bayes_sparse.fitting.options import Options
from bayes_sparse.fitting.tuning import ROUGH_TOLERANCE
from bayes_sparse.structure.layout import Layout
from bayes_sparse.structure.regression import Regression
from bayes_sparse.structure.training_set import TrainingSet

MOST_PRODUCTS = 200  # Columns that a search of all pairs builds.
MOST_WORK = 2e10  # Multiplications in that search, which take a few seconds.
MIMICRY = 0.9  # The share of a product's variance, beyond which it would stand in for its parts.
ENTRIES_AT_ONCE = 4_000_000


class Interactions(NamedTuple):
    schema: Schema
    data: TrainingSet
    odds: PairOdds | None


@dataclass(frozen=True)
class Pilot:
    """What the fit without pairs shows of the encoded columns that vary."""

    columns: Array
    feature: Array
    centre: Array
    is_in: Array
    strength: Array
    residuals: Array  # (scores, rows), weighted.

    def pair(self, first: int, second: int) -> Pair:
        own = (np.flatnonzero(self.feature == j) for j in (first, second))
        places = np.array(np.meshgrid(*own, indexing="ij")).reshape(2, -1)
        return Pair(self.columns[places], self.centre[places])

    def parts_in(self, *features: int) -> int:
        return sum(bool(self.is_in[self.feature == j].any()) for j in features)


def with_interactions(
    schema: Schema, data: TrainingSet, additive: list[Regression], wanted: Any
) -> Interactions:
    """`additive` are the regressions on `data` without pairs. `wanted` is "all", or named pairs."""
    named = None if isinstance(wanted, str) and wanted == "all" else _named_pairs(schema, wanted)
    with single_threaded_blas():
        pilot = _pilot(schema, additive)
        if named is None:
            chosen, searched = _search(schema, data, pilot)
        else:
            chosen = named
            searched = np.bincount([pilot.parts_in(*pair) for pair in named], minlength=3)
    for j in np.setdiff1d(chosen, pilot.feature).astype(int):
        raise ValueError(
            f"{option('interactions')} has {schema.labels.tolist()[j]!r}, which is constant or is "
            "not used as a feature. Leave out its pairs."
        )
    if not chosen:
        return Interactions(schema, data, None)
    pairs = tuple(pilot.pair(*each) for each in chosen)
    parts_in, odds = np.array([pilot.parts_in(*each) for each in chosen]), _odds(searched)
    left_out = searched - np.bincount(parts_in, minlength=3)
    data = _with_pairs(data, pairs, schema.selectable(data.layout.columns))
    return Interactions(
        replace(schema, pairs=pairs), data, PairOdds(odds[parts_in], odds, left_out)
    )


def _named_pairs(schema: Schema, wanted: Any) -> list[tuple[int, int]]:
    """Each once, as positions in the order that they were given."""
    pairs = {}
    for pair in [wanted] if isinstance(wanted, str) else wanted:
        parts = pair.split(":") if isinstance(pair, str) else pair
        if isinstance(pair, str) and schema.names is None:  # As `summary` names it.
            parts = [int(part) if part.isdecimal() else part for part in parts]
        if np.shape(np.array(parts, object)) != (2,):
            raise ValueError(
                f"{option('interactions')} must be 'all' or a list of pairs of features, such as "
                f"[('age', 'dose')] or ['age:dose'], and it has {pair!r}."
            )
        first, second = (int(schema.positions("interactions", [x])[0]) for x in parts)
        if first == second:
            raise ValueError(
                f"{option('interactions')} pairs {parts[0]!r} with itself. For a curved effect, "
                f"name it in {option('smooth')}."
            )
        pairs[frozenset((first, second))] = first, second
    return list(pairs.values())


def _pilot(schema: Schema, additive: list[Regression]) -> Pilot:
    data, options = additive[0].data, Options("gamp", tol=ROUGH_TOLERANCE)
    columns = schema.columns.at(data.layout.columns)
    inclusion, strength = np.zeros((2, schema.n_features + 1))  # The last is for no feature.
    residuals = []
    for regression in additive:
        fit, block = approximate(regression.at_stated(), options), regression.block
        assert fit.model
        mean = np.nan_to_num(fit.mean)
        for by_feature, values in (inclusion, np.nan_to_num(fit.inclusion)), (strength, abs(mean)):
            np.maximum.at(by_feature, columns.feature, data.layout.by_column(values).max(axis=1))
        residuals.append(block.derivatives(fit.model.likelihood, block.scores(mean)).slope)
    is_part = np.isin(columns.kind, (NUMBER, SECOND_LEVEL, LEVEL))
    own, feature = data.layout.columns[is_part], columns.feature[is_part]
    weight = np.bincount(data.rows, data.weight, data.X.shape[0])
    centre = (weight @ data.X)[own] / weight.sum()
    residual = np.nan_to_num(np.vstack(residuals))
    residual /= max(abs(residual).max(), 1e-300)  # A pilot that failed may have left huge ones.
    return Pilot(own, feature, centre, inclusion[feature] > 0.5, strength[feature], residual)


def _odds(searched: Array) -> Array:
    """Of a pair with 0, 1 or 2 parts in, from how many there are of each. All add up to 1.

    Each kind shares its prior with the pairs that have at least as many parts in.
    """
    odds = 1 / np.maximum(np.cumsum(searched[::-1])[::-1], 1)
    return odds / max(odds @ searched, 1e-300)


def _search(schema: Schema, data: TrainingSet, pilot: Pilot) -> tuple[list[tuple[int, int]], Array]:
    """The most promising pairs, and how many were searched that have 0, 1 and 2 parts in."""
    n_rows, n_columns = len(data.rows), max(len(pilot.columns), 1)
    most = min(MOST_WORK / (n_columns * pilot.residuals.size), 4 * ENTRIES_AT_ONCE / n_rows)
    features = list(dict.fromkeys(pilot.feature[np.lexsort([-pilot.strength, ~pilot.is_in])]))
    sizes = np.bincount(pilot.feature)
    n_leading = max(int(np.sum(np.cumsum(sizes[features]) <= most)), 1)
    if n_leading < len(features) - 1:
        warn(
            f"There are too many pairs to search them all, so each of the {n_leading:,} strongest "
            f"features was paired with every other. Name any other pairs in "
            f"{option('interactions')}.",
            DataWarning,
        )
    is_in = np.isin(features, pilot.feature[pilot.is_in])
    searched = np.zeros(3, int)
    for k in range(min(n_leading, len(features))):
        searched += np.bincount(1 * is_in[k] + is_in[k + 1 :], minlength=3)
    chosen, room = [], MOST_PRODUCTS
    for first, second in _ranked(data, pilot, features[:n_leading], np.log(_odds(searched))):
        size = sizes[first] * sizes[second]
        if size <= room and not _mimics_its_parts(data.X, pilot.pair(first, second)):
            chosen.append((first, second))
            room -= size
    return sorted(chosen), searched


def _mimics_its_parts(X: Matrix, pair: Pair) -> bool:
    """Two rare features that never meet have a centred product that is a sum of the two."""
    columns, first = np.unique(pair.columns, return_index=True)
    parts, product = dense_columns(X, columns) - pair.centres.ravel()[first], products(X, [pair])
    parts /= np.maximum(abs(parts).max(axis=0), 1e-300)
    product -= product.mean(axis=0)
    explained = parts @ np.linalg.lstsq(parts, product)[0]
    return bool(np.sum(explained**2) > MIMICRY * np.sum(product**2))


def _ranked(
    data: TrainingSet, pilot: Pilot, leading: list[int], log_odds: Array
) -> list[tuple[int, int]]:
    """Pairs with a leading part, by the posterior odds of their best product, the best first."""
    X, own = data.X[data.rows], np.flatnonzero(np.isin(pilot.feature, leading))
    left, scores, places = _centred(X, pilot, own), [], []
    width = max(ENTRIES_AT_ONCE // max(left.shape), 1)
    for start in range(0, len(pilot.columns), width):
        others = np.arange(start, min(start + width, len(pilot.columns)))
        right = _centred(X, pilot, others)
        score = log_odds[1 * pilot.is_in[own, None] + pilot.is_in[others]]
        for residual in pilot.residuals:  # Half the χ² of a score test, by its sandwich variance.
            weighted = left.T * residual
            variance = (weighted**2 / data.weight) @ right**2
            score = score + (weighted @ right) ** 2 / (2 * variance + 1e-300)
        # Each pair of leading features stands twice, and none pairs with itself.
        is_other = ~np.isin(others, own) | (pilot.feature[own, None] < pilot.feature[others])
        i, j = np.nonzero(is_other)
        best = np.argsort(-score[i, j], kind="stable")[: 10 * MOST_PRODUCTS]
        scores.append(score[i, j][best])
        places.append(np.column_stack([own[i[best]], others[j[best]]]))
    if not scores:
        return []
    ranked = pilot.feature[np.vstack(places)[np.argsort(-np.concatenate(scores), kind="stable")]]
    return list(dict.fromkeys((min(pair), max(pair)) for pair in ranked.tolist()))


def _centred(X: Matrix, pilot: Pilot, places: Array) -> Array:
    """Scaled too, so that fourth powers do not overflow."""
    centred = dense_columns(X, pilot.columns[places]) - pilot.centre[places]
    return centred / np.maximum(abs(centred).max(axis=0), 1e-300)


def _with_pairs(
    data: TrainingSet, pairs: tuple[Pair, ...], candidates: DesignColumns
) -> TrainingSet:
    """With the pairs' products after the candidates' columns."""
    at, n_terms = len(candidates), len(candidates.starts)
    old, values = data.layout, products(data.X[data.rows], pairs)
    centre = np.average(values, axis=0, weights=data.weight)
    variance = np.average((values - centre) ** 2, axis=0, weights=data.weight)
    owner = np.repeat(np.arange(len(pairs)), [pair.size for pair in pairs])
    total = np.bincount(owner, variance)[owner]
    total = np.where(total > 0, total, 1.0)
    # Pairs share the features' slab, and so take the size of a typical one of their columns.
    scale = np.sqrt(total / (data.energy[:at].sum() / n_terms if at else 1.0))
    layout = Layout(
        np.insert(old.columns, at, data.X.shape[1] + np.arange(len(owner))),
        np.insert(old.centre, at, centre),
        np.insert(old.scale, at, scale),
        old.intercept,
    )
    X = with_products(data.X, pairs)
    return replace(
        data,
        X=X,
        layout=layout,
        sample=X if data.sample is data.X else with_products(data.sample, pairs),
        energy=np.insert(data.energy, at, variance / scale**2),
    )
