"""A reading in closed form: independent priors and one predictor, which every engine solves."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.wording import Doubt
from bayes_sparse.fitting.integration import prior_mode
from bayes_sparse.models.likelihoods.base import Likelihood
from bayes_sparse.models.likelihoods.gaussian_noise import GaussianNoise
from bayes_sparse.ppl.recognition.dependencies import INDICATOR
from bayes_sparse.ppl.recognition.linear import distinct
from bayes_sparse.ppl.recognition.reading import Reading
from bayes_sparse.ppl.recognition.refusal import listed, refusal
from bayes_sparse.ppl.recognition.rules.likelihoods import ClosedForm, is_concave
from bayes_sparse.ppl.recognition.rules.priors import Block, blocks
from bayes_sparse.structure.formulas import NO_WEIGHT, Rows
from bayes_sparse.structure.hierarchy import Hierarchy
from bayes_sparse.structure.hyperparameters import Hyperparameters
from bayes_sparse.structure.model import Model, Term
from bayes_sparse.structure.regression import Regression
from bayes_sparse.structure.stated import StatedLikelihood
from bayes_sparse.symbolic.expression import (
    Expression,
    Scalar,
    evaluate,
    substitute,
    variables,
    where,
)
from bayes_sparse.symbolic.program import Program

_USE_GIBBS = "Use method='gibbs'."


@dataclass(frozen=True)
class Independent:
    """The regression's log evidence plus `log_constant` is the model's."""

    reading: Reading
    regression: Regression
    blocks: tuple[Block, ...]
    log_constant: float
    doubts: tuple[Doubt, ...]  # Of an approximation.

    def coordinates(
        self, position: Array, slab: Array, included: Array, rng: np.random.Generator
    ) -> tuple[Array, Array, Array]:
        """The reading's, from draws of the regression's weights. NaN in `slab` stays NaN."""
        hierarchy, first = self.reading.hierarchy, 0
        unit, fixed = np.empty(slab.shape), hierarchy.at(position)
        local = np.zeros((len(slab), hierarchy.n_locals))
        for block in self.blocks:
            alike = block.alike
            span = slice(first, first := first + len(alike.weights))
            values = dict(fixed)
            if alike.local is not None and block.draw_local:
                parameters = evaluate(block.parameters, fixed)
                values[alike.local] = local[:, alike.entries] = block.draw_local(
                    rng, slab[:, span], *parameters
                )
            elif alike.local is not None:
                values[alike.local], local[:, alike.entries] = np.ones(1), included[:, span]
            unit[:, alike.weights] = slab[:, span] / evaluate([alike.scale], values)[0]
        return position, local, unit


def as_independent(
    reading: Reading, outcomes: tuple[Rows, ...], forms: list[ClosedForm | None]
) -> Independent:
    """`outcomes` are the reading's rows, with what is known of them. Each has one of `forms`."""
    hierarchy = replace(reading.hierarchy, rows=outcomes)
    _check_columns(reading)
    priors = tuple(map(_grouped, blocks(reading)))
    _check_locals(reading, priors)
    parts, log_constant = [], 0.0
    for rows, source, form in zip(hierarchy.rows, reading.sources, forms, strict=True):
        if rows.pools:
            raise refusal(source.site, "ties many rows together in sums", _USE_GIBBS)
        if len(rows.predictors) > 1:
            raise refusal(
                source.site, f"has {len(rows.predictors)} linear predictors in each row", _USE_GIBBS
            )
        if not rows.predictors and set(rows.data).issuperset(variables([rows.log_density])):
            log_constant += np.broadcast_to(
                evaluate([rows.log_density], rows.data)[0], rows.size
            ).sum()
        else:
            parts.append((rows, form))
    likelihood, y, unit, constant = _likelihood(hierarchy, parts)
    design = _rows_of(hierarchy, [rows for rows, _ in parts])
    design = design * (1 / unit)[:, None] if np.any(unit != 1) else design
    design = design.tocsr() if sparse.issparse(design) else design
    order = np.concatenate([block.alike.weights for block in priors])
    is_whole = np.array_equal(order, np.arange(design.shape[1]))
    offset = design @ (hierarchy.weight_of == NO_WEIGHT).astype(float)
    model = Model(tuple(map(_prior_block, priors)), likelihood)
    regression = Regression.of(design if is_whole else design[:, order], y, model, offset)
    if hierarchy.position:
        stated = Hyperparameters((), hierarchy.position, hierarchy.log_prior)
        regression = replace(regression, hyperparameters=stated, start=prior_mode(stated))
    doubts = {
        source.site: Doubt(
            "not-concave",
            "The log density of site {site} is not concave in its linear predictor, so the "
            "posterior can be far from the Gaussian that this engine fits.",
            _USE_GIBBS,
            {"site": repr(source.site)},
        )
        for rows, source, form in zip(hierarchy.rows, reading.sources, forms, strict=True)
        if rows.predictors and not (form or rows.noise or is_concave(reading, rows))
    }
    return Independent(
        reading, regression, priors, float(log_constant + constant), tuple(doubts.values())
    )


def _check_columns(reading: Reading) -> None:
    weight_of, factor_of = reading.hierarchy.weight_of, reading.hierarchy.factor_of
    counts = np.bincount(weight_of[weight_of != NO_WEIGHT])
    for name, span in reading.weights.items():
        if counts[span].max() > 1:
            raise refusal(name, "has weights whose correlation is sampled", _USE_GIBBS)
    if factor_of[weight_of == NO_WEIGHT].any():
        reason = f"has a predictor that is shifted by {listed(list(reading.hyperparameters))}"
        raise refusal(reading.sources[0].site, reason, _USE_GIBBS)


def _check_locals(reading: Reading, priors: tuple[Block, ...]) -> None:
    uses = np.zeros(reading.hierarchy.n_locals, dtype=int)
    for block in priors:
        uses[np.unique(block.alike.entries)] += 1
    for name, span in reading.locals.items():
        if np.any(uses[span] != 1):
            what = "switches" if reading.sites.latent[name].kind == INDICATOR else "scales"
            raise refusal(
                name, f"has an entry that {what} no weight, or weights of two priors", _USE_GIBBS
            )


def _grouped(block: Block) -> Block:
    """With the weights of each indicator side by side."""
    if block.alike.has_own_locals:
        return block
    order = np.argsort(block.alike.entries, kind="stable")
    return replace(block, alike=block.alike.some(order), prior=block.prior.for_columns(order))


def _prior_block(block: Block) -> Term:
    alike = block.alike
    if alike.has_own_locals:
        return Term(block.prior, len(alike.weights))
    return Term(block.prior, len(alike.weights), np.unique(alike.entries, return_index=True)[1])


def _rows_of(hierarchy: Hierarchy, parts: list[Rows]) -> Matrix:
    """The design, with zeros for rows that have no predictor."""
    if all(rows.predictors for rows in parts):
        return hierarchy.design
    picked = np.concatenate(
        [
            np.arange(x.span.start, x.span.stop) if x.predictors else np.full(x.size, -1)
            for x in parts
        ]
    )
    return hierarchy.design[picked] * (picked >= 0)[:, None]


def _likelihood(
    hierarchy: Hierarchy, parts: list[tuple[Rows, ClosedForm | None]]
) -> tuple[Likelihood, Array, Array, float]:
    """Also y, what each row's predictor is to be divided by, and the density's constant."""
    (first, form), size = parts[0], sum(rows.size for rows, _ in parts)
    if len(parts) == 1 and (noise := first.noise) and noise.log_height is None:
        constant = noise.log_constant - np.log(noise.unit).sum()
        return GaussianNoise(noise.scale), noise.centre / noise.unit, noise.unit, constant
    forms = [each for _, each in parts if each and form and each.likelihood == form.likelihood]
    if form and len(forms) == len(parts):
        unit = np.concatenate([np.full(len(x.y), 1 / x.slope) for x in forms])
        return form.likelihood, np.concatenate([x.y for x in forms]), unit, 0.0
    z, kind = Expression(), Expression()
    inputs, data = [kind], [np.repeat(np.arange(len(parts)), [rows.size for rows, _ in parts])]
    density: Scalar = 0.0
    for k, (rows, _) in enumerate(parts):
        (own,) = substitute([rows.log_density], dict.fromkeys(rows.predictors, z))
        # Every formula is computed for every row, so the others' rows get harmless inputs.
        (own,) = (
            substitute([own], {z: where(abs(kind - k) < 0.5, z, 0.0)}) if len(parts) > 1 else (own,)
        )
        density = where(kind < k - 0.5, density, own) if k else own
        for variable, values in rows.data.items():
            inputs.append(variable)
            data.append(np.full(size, values[0]))
            data[-1][data[0] == k] = values
    some, y = distinct(*data)
    program = Program.of([z, *inputs, *hierarchy.position], [density])
    likelihood = StatedLikelihood(program, np.array(data, dtype=float)[:, some], hierarchy.position)
    return likelihood, y, np.ones(size), 0.0
