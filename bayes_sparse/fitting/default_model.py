"""The whole of the model that an estimator fits: its terms, and the hyperprior of what is free.

The design's columns come in this order, and each run of them is a term:

    sparse        numbers and pairs of levels, under the user's prior
    own scale     each category or curve, under the same prior stretched by a scale of its own
    pairs         products of features, under the same slab and a sparsity of their own
    forced        each always-included column, under a wide Normal prior
    group         each grouping factor's intercepts or slopes, Normal with a scale of their own
    intercept     under a wide Normal prior

A background adds a small Normal part to each weight of the first term. With a kinship, it adds one
to each row instead.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.features.schema import DesignColumns, Schema
from bayes_sparse.fitting.integration import prior_mode
from bayes_sparse.models.formula import is_symbolic
from bayes_sparse.models.likelihoods.base import Likelihood
from bayes_sparse.models.priors.base import Prior
from bayes_sparse.models.priors.gaussian import Gaussian
from bayes_sparse.structure.hyperparameters import (
    FreeParameters,
    Hyperparameters,
    coordinates,
    part_given,
    with_symbols,
)
from bayes_sparse.structure.model import Model, Role, Term
from bayes_sparse.structure.regression import Regression
from bayes_sparse.structure.training_set import TrainingSet
from bayes_sparse.symbolic.expression import (
    Expression,
    Scalar,
    exp,
    log,
    maximum,
    minimum,
    sigmoid,
    softplus,
    substitute,
)

# The prior deviation of the intercept, and of each always-included feature's part of the score, in
# typical scores. Max-sum leaves them unpenalised, as other solvers do.
WIDE_SCALE, FLAT_SCALE = 5.0, 1e5
# Of the half-Normal prior on a factor's scale: a few groups may be more alike than their kind.
GROUP_SCALE = 2.0
CLASS_SCORE_VARIANCE = 8.0
# The sparsity is Beta(1, features / 3). That expects about three effects, gives none a probability
# of a quarter, and has a tail that the data can overrule.
EXPECTED_EFFECTS = 3.0
LOOSE_SPREAD = (
    4.0  # The prior deviation of the log or logit of a parameter that nothing else bounds.
)
# An included effect is one that the study could detect, so a slab is at least this many standard
# errors wide. At its widest, one typical column moves the score by this many units.
FLOOR, CEILING, CLASS_CEILING = 3.0, 1.0, 3.0
# The density of a log scale is flat between those two, and has Normal tails of these deviations.
# Nearly noiseless classes need the upper one to be long.
BELOW_FLOOR, ABOVE_CEILING = 0.1, 0.7
INFORMING_ROWS = 20_000  # These give the Fisher information to a few percent.
# With fewer features, a background swallows real effects. Unasked, it is used only where its one
# decomposition takes seconds: with so many rows or columns, entries, and columns always in.
FEWEST_FOR_BACKGROUND = 100
MOST_DECOMPOSED, MOST_ROTATED_ENTRIES, MOST_ROTATED_FORCED = 2500, 50_000_000, 200
BACKGROUND_RANGE = 4.0  # In its log scale. At the bottom its variance is a 3000th of the most.
# The sampler's work on scales grows as the square of their number. Narrower terms share the slab.
MOST_OWN_SCALES = 32


Bounds = tuple[Scalar, Scalar]


@dataclass(frozen=True)
class PairOdds:
    """Prior odds, as shares of the expected number of pairs."""

    of_pairs: Array  # For each of the schema's.
    by_parts_in: Array  # This and the next are for pairs with 0, 1 and 2 parts in the model.
    n_left_out: Array  # Pairs that were searched, and have no columns.


@dataclass(frozen=True)
class Assumptions:
    """What the user chose. A parameter is a number, None if free, or a symbol of `stated`."""

    prior: Prior
    likelihood: Likelihood
    stated: Hyperparameters = field(default_factory=Hyperparameters)
    unit: float = 1.0  # The size of a typical score: 1 for classes, and for numbers y's spread.
    max_sum: bool = False
    background: bool | str = False  # Or "auto".
    kinship: Array | None = None  # Among the rows that the user gave.
    pairs: PairOdds | None = None
    prior_weights: Array | None = None  # Each feature's prior odds are in proportion to its own.
    standard_error: float | None = None  # Of a standardised column's weight, if it is known.


@dataclass(frozen=True)
class Detectable:
    """The sizes that an included effect can have, on a column of mean square 1."""

    standard_error: float  # In the model without features.
    ceiling: float
    noise_share: Scalar = 1.0  # The noise's scale over the outcome's, if there is noise.

    @classmethod
    def of(
        cls, data: TrainingSet, y: Array, offset: Array, likelihood: Likelihood, unit: float
    ) -> "Detectable":
        """`likelihood` has a number or a symbol for its noise, if it has noise."""
        template = replace(likelihood, **dict.fromkeys(likelihood.symbolic))
        if (noise := likelihood.noise_scale) is not None:
            template = replace(template, **{"scale": None})
        error = _information(data, y, offset, template, unit) ** -0.5
        ceiling = unit * (CLASS_CEILING if likelihood.is_of_classes else CEILING)
        return cls(error, ceiling, 1.0 if noise is None else noise / unit)

    def most_background(self, data: TrainingSet, n_columns: int, kinship: Array | None) -> Scalar:
        """The log of its largest scale: all of the variance, and under one standard error each."""
        if kinship is not None:
            return math.log(self.ceiling) - 0.5 * math.log(
                np.average(kinship.diagonal(), weights=data.weight)
            )
        energy = float(data.energy[:n_columns].mean())
        whole = math.log(self.ceiling / math.sqrt(energy * n_columns))
        return minimum(whole, log(self.standard_error * self.noise_share / math.sqrt(energy)))

    def bounds(self, energy: float, n_columns: int, n_scores: int, is_own: bool) -> Bounds:
        """The slab's log floor and ceiling, for columns that enter together with this mean square.

        Their χ² varies by chance as the root of its degrees of freedom, and so does the excess
        that can be detected. A term's own floor falls with the noise, so that a dominant feature
        does not hide it. The shared one does not, or on wide data the noise could fall to 0.
        """
        contrasts = max(n_scores - 1, 1)
        detectable = FLOOR * (n_columns * contrasts) ** 0.25 / math.sqrt(energy * contrasts)
        floor = log(detectable * self.standard_error * (self.noise_share if is_own else 1.0))
        return floor, maximum(math.log(self.ceiling / math.sqrt(energy)), floor + math.log(2))


def default_regression(
    schema: Schema, data: TrainingSet, y: Array, offset: Array, assumptions: Assumptions
) -> Regression:
    candidates = schema.selectable(data.layout.columns)
    n_levels = [len(factor.levels) for factor in schema.factors]
    prior, likelihood, stated = assumptions.prior, assumptions.likelihood, assumptions.stated
    mode = prior_mode(stated)
    known = dict(zip(stated.position, mode.tolist(), strict=True))
    templates = part_given(prior, known), part_given(likelihood, known)
    free = _free_parameters(data, candidates, *templates, assumptions.unit)
    typical_prior, typical_likelihood = free.matched(free.sparsity, free.score_variance)
    learns_slab = bool(prior.slab.free) and not (stated.size or assumptions.max_sum)
    prior, of_prior = with_symbols(prior, typical_prior)
    likelihood, of_likelihood = with_symbols(likelihood, typical_likelihood)
    data, candidates, own = _with_own_scales_last(data, candidates, learns_slab)
    K, n_shared = likelihood.n_scores, len(candidates) - sum(map(len, own))
    terms = [_sparse_term(prior, candidates.at(np.arange(n_shared)), K)]
    scales, start = Hyperparameters(), list[Scalar]()
    if assumptions.prior_weights is not None:
        odds = assumptions.prior_weights[candidates.feature[:n_shared]].repeat(K)
        terms[0] = replace(terms[0], odds=odds / odds.mean())
    if assumptions.standard_error:
        detectable = Detectable(assumptions.standard_error, CEILING * assumptions.unit)
    else:
        detectable = Detectable.of(data, y, offset, part_given(likelihood, known), assumptions.unit)
    typical_energy = float(data.energy[:n_shared].mean()) if n_shared else 1.0
    bounds = detectable.bounds(typical_energy, 1, K, is_own=False)
    density = _log_hyperprior(prior, of_prior.position, typical_prior, free, bounds)
    density += _loosely(of_likelihood.position, typical_likelihood, free.likelihood.free)
    # A stated hyperprior must stay as it was stated, so the default one sees only its mode.
    shared = replace(of_prior + of_likelihood, log_prior=substitute([density], known)[0])
    for columns in own:
        name = str(schema.labels[candidates.feature[columns[0]]])
        bounds = detectable.bounds(data.energy[columns].sum(), len(columns), K, is_own=True)
        term, scale = _own_scale_term(prior, candidates.at(columns), K, name, bounds)
        terms, scales = [*terms, term], scales + scale
        start.append(sum(bounds) / 2)
    if assumptions.pairs:
        term, sparsity = _pair_term(prior, schema, assumptions.pairs, K)
        terms, stated = [*terms, term], stated + sparsity
        known |= dict.fromkeys(sparsity.position, 0.0)
    wide = assumptions.unit * (FLAT_SCALE if assumptions.max_sum else WIDE_SCALE)
    end = len(data.layout.columns)
    terms += _wide_terms(
        data.energy[sum(x.size for x in terms) // K : end - sum(n_levels)], wide, K
    )
    for k, factor in enumerate(schema.factors):
        name = f"group_scale_{k}" if len(n_levels) > 1 else "group_scale"
        typical_effect = assumptions.unit / factor.unit
        term, scale = _group_term(n_levels[k] * K, GROUP_SCALE * typical_effect, name)
        terms, scales = [*terms, term], scales + scale
        start.append(math.log(typical_effect))
    terms += _wide_terms(data.energy[end:], wide, K)
    model = Model(tuple(terms), likelihood, assumptions.max_sum)
    kinship = assumptions.kinship
    kinship = None if kinship is None else kinship[np.ix_(data.rows, data.rows)]
    if kinship is not None or _has_background(assumptions, model, data):
        top = detectable.most_background(data, n_shared, kinship)
        background, scale = _background(top)
        model, scales = replace(model, background=background), scales + scale
        start.append(top - BACKGROUND_RANGE / 2)
    typical = free.shared_position(typical_prior, typical_likelihood)
    known |= dict(zip(shared.position, typical, strict=True))
    position = np.array([*known.values(), *substitute(start, known)])
    names = schema.labels[schema.columns.feature]
    return Regression(
        data, y, offset, model, stated + shared + scales, position, free, names, kinship
    )


def _has_background(assumptions: Assumptions, model: Model, data: TrainingSet) -> bool:
    if assumptions.background != "auto":
        return bool(assumptions.background and model.terms[0].size)
    rows, columns = data.shape
    is_default = assumptions.prior.inclusion is None and bool(assumptions.prior.slab.free)
    is_affordable = (
        min(rows, columns) <= MOST_DECOMPOSED
        and (rows > columns or (rows * columns <= MOST_ROTATED_ENTRIES and not data.on_cluster))
        and model.size - model.selected.stop <= MOST_ROTATED_FORCED
    )
    return (
        is_default
        and model.likelihood.is_gaussian
        and is_affordable
        and model.terms[0].size >= FEWEST_FOR_BACKGROUND
    )


def log_background_prior(log_scale: Scalar, log_top: Scalar) -> Scalar:
    """Log-uniform up to the top, from where a background is as good as none."""
    below, above = (
        maximum(log_top - BACKGROUND_RANGE - log_scale, 0.0),
        maximum(log_scale - log_top, 0.0),
    )
    return -0.5 * ((below / ABOVE_CEILING) ** 2 + (above / BELOW_FLOOR) ** 2)


def _background(log_top: Scalar) -> tuple[Scalar, Hyperparameters]:
    log_scale = Expression()
    density = log_background_prior(log_scale, log_top)
    scale = exp(log_scale)
    return scale, Hyperparameters(("background_scale",), (log_scale,), density, (scale,))


def _free_parameters(
    data: TrainingSet, candidates: DesignColumns, prior: Prior, likelihood: Likelihood, unit: float
) -> FreeParameters:
    is_classes = likelihood.is_of_classes
    return FreeParameters(
        prior,
        likelihood,
        energy=float(data.energy[: len(candidates)].sum()) or 1.0,
        sparsity=1 / (1 + max(len(candidates.starts) / EXPECTED_EFFECTS, 1)),
        score_variance=CLASS_SCORE_VARIANCE if is_classes else unit**2 / 2,
        variance_spread=1.5 if is_classes else 1.0,  # The variance of y bounds that of the scores.
    )


def _information(
    data: TrainingSet, y: Array, offset: Array, likelihood: Likelihood, unit: float
) -> float:
    """The Fisher information about a score that all rows share, in the model without features."""
    some = slice(None, None, -(-len(y) // INFORMING_ROWS))
    y, offset, weight = y[some], offset[some], data.weight[some]
    # A tenth of the variance is left in the score, which gives even the hinge a curvature.
    likelihood, spread = likelihood.starting(0.9 * unit**2), np.full(len(y), 0.1 * unit**2)
    intercept = np.zeros((likelihood.n_scores, 1))
    for _ in range(8):  # Newton's steps, which are short enough for an event in a thousand rows.
        z = offset + intercept
        with np.errstate(all="ignore"):
            _, slope, curvature = likelihood.moments(y, z if len(z) > 1 else z[0], spread)
        total = np.maximum(np.atleast_2d(curvature) @ weight, unit**-2)
        intercept[:, 0] += np.clip(slope @ weight / total / min(len(z), 2), -unit, unit)
    return float(np.nan_to_num(total.mean(), nan=unit**-2) * data.weight.sum() / weight.sum())


def log_uniform(log_scale: Scalar, low: Scalar, high: Scalar) -> Scalar:
    below, above = maximum(low - log_scale, 0.0), maximum(log_scale - high, 0.0)
    width = high - low + math.sqrt(math.pi / 2) * (BELOW_FLOOR + ABOVE_CEILING)
    return -0.5 * ((below / BELOW_FLOOR) ** 2 + (above / ABOVE_CEILING) ** 2) - log(width)


def _log_hyperprior(
    prior: Prior,
    position: tuple[Expression, ...],
    typical: Prior,
    free: FreeParameters,
    bounds: Bounds,
) -> Scalar:
    """Of the prior's free parameters."""
    parts: list[Scalar] = []
    if free.prior.inclusion is None:  # Beta(1, 1 / typical − 1), as the density of its logit.
        parts.append(position[0] - softplus(position[0]) / free.sparsity)
    if free.prior.slab.free and is_symbolic(prior.inclusion):
        parts.append(log_uniform(0.5 * log(prior.slab_variance()), *bounds))
    elif free.prior.slab.free:  # Nothing is learned of how many are in, so their total is bounded.
        variance = float(np.mean(prior.inclusion)) * prior.slab_variance() * free.energy
        parts.append(-0.5 * (log(variance / free.score_variance) / free.variance_spread) ** 2)
    if len(position) > len(parts):  # The slab's shape is free too.
        parts.append(_loosely(position, typical, free.prior.free))
    return sum(parts)


def _loosely(
    position: tuple[Expression, ...], typical: Prior | Likelihood, names: tuple[str, ...]
) -> Scalar:
    """A Normal prior about each typical value."""
    spreads = [
        typical.spreads.get(name, LOOSE_SPREAD)
        for name in names
        for _ in range(np.size(getattr(typical, name)))
    ]
    normals = zip(position, coordinates(typical, names), spreads, strict=True)
    return -0.5 * sum(((x - centre) / spread) ** 2 for x, centre, spread in normals)


def _sparse_term(prior: Prior, candidates: DesignColumns, n_scores: int) -> Term:
    """Each feature's columns have its sparsity."""
    starts, size = n_scores * candidates.starts, n_scores * len(candidates)
    prior = prior.for_columns(np.repeat(candidates.feature, n_scores))
    return Term(prior, size, starts if len(starts) < size else None)


def _own_scale_term(
    prior: Prior, candidates: DesignColumns, n_scores: int, name: str, bounds: Bounds
) -> tuple[Term, Hyperparameters]:
    """Many levels can tell their own spread, and a slab that is far from it would rule them out.

    For a curve, the scale is its smoothing parameter.
    """
    log_scale = Expression()
    log_ratio = log_scale - 0.5 * log(prior.slab_variance())
    term = _sparse_term(prior.stretched(exp(log_ratio)), candidates, n_scores)
    density = log_uniform(log_scale, *bounds)
    scale = Hyperparameters((f"slab_scale_of_{name}",), (log_scale,), density, (exp(log_scale),))
    return replace(term, role=Role.OWN_SCALE), scale


def _pair_term(
    prior: Prior, schema: Schema, odds: PairOdds, n_scores: int
) -> tuple[Term, Hyperparameters]:
    """The expected number of pairs has a median of 1, and a tail that the data can overrule.

    Like a hyperprior that the user states, it is integrated over and not tuned.
    """
    sizes = n_scores * np.array([pair.size for pair in schema.pairs])
    starts = np.cumsum(sizes) - sizes if sizes.max() > 1 else None
    if not prior.has_spike:
        return Term(prior, int(sizes.sum()), starts, Role.PAIRS), Hyperparameters()
    log_count = Expression()
    density = log_count - 2 * softplus(log_count)
    for each, count in zip(odds.by_parts_in.tolist(), odds.n_left_out.tolist(), strict=True):
        density -= count * softplus(log_count + math.log(each))
    prior = prior.including(sigmoid(log_count))
    term = Term(prior, int(sizes.sum()), starts, Role.PAIRS, odds.of_pairs.repeat(sizes))
    return term, Hyperparameters(("expected_pairs",), (log_count,), density, (exp(log_count),))


def _group_term(size: int, width: float, name: str) -> tuple[Term, Hyperparameters]:
    log_scale = Expression()
    scale = exp(log_scale)
    density = log_scale - 0.5 * (scale / width) ** 2
    term = Term(Gaussian(scale), size, np.array([0]), Role.GROUP)
    return term, Hyperparameters((name,), (log_scale,), density, (scale,))


def _wide_terms(energies: Array, scale: float, n_scores: int) -> list[Term]:
    return [Term(Gaussian(scale / np.sqrt(x)), n_scores, role=Role.FORCED) for x in energies]


def _with_own_scales_last(
    data: TrainingSet, candidates: DesignColumns, learns_slab: bool
) -> tuple[TrainingSet, DesignColumns, list[Array]]:
    """Also the new columns of each term that has a scale of its own."""
    own = sorted(candidates.wholes, key=len, reverse=True)[: MOST_OWN_SCALES * learns_slab]
    if not own:
        return data, candidates, []
    moved = np.concatenate(own)
    order = np.append(np.setdiff1d(np.arange(len(candidates)), moved), moved)
    places = np.arange(len(order) - len(moved), len(order))
    return (
        data.reordered(order),
        candidates.at(order),
        np.split(places, np.cumsum([*map(len, own)])[:-1]),
    )


def scaled_as_wholes(data: TrainingSet, candidates: DesignColumns) -> TrainingSet:
    """With one scale for all the columns of a category or a curve, and a total mean square of 1.

    Each is then expected to matter as much as one number.
    """
    if not candidates.wholes:
        return data
    scale = data.layout.scale.copy()
    for columns in candidates.wholes:
        scale[columns] = np.sqrt(data.energy[columns] @ scale[columns] ** 2)
    energy = data.energy.copy()
    energy[: len(scale)] *= (data.layout.scale / scale) ** 2
    return replace(data, layout=replace(data.layout, scale=scale), energy=energy)
