"""The rule for the sampler of hierarchies: every weight becomes Normal given some locals.

A Laplace or Student-t weight gains a local of its own, and an indicator becomes a local's sign.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.wording import Doubt
from bayes_sparse.ppl.recognition.families import log_gamma, normal
from bayes_sparse.ppl.recognition.reading import Reading
from bayes_sparse.ppl.recognition.refusal import refusal
from bayes_sparse.ppl.recognition.rules.likelihoods import has_exchangeable_components
from bayes_sparse.structure.formulas import Locals, Outcomes, Rows, Scales, Ties
from bayes_sparse.structure.regression import Regression
from bayes_sparse.symbolic.expression import Expression, evaluate, exp, substitute


@dataclass(frozen=True)
class Mixture:
    """`regression` is the model. The locals that it adds to the reading's stretch some ε."""

    reading: Reading
    regression: Regression
    stretches: tuple[Scales, ...]
    indicators: Array  # The numbers of those locals.
    doubts: tuple[Doubt, ...] = ()

    def coordinates(self, position: Array, local: Array, unit: Array) -> tuple[Array, Array, Array]:
        """The reading's, from draws of the regression's."""
        for block in self.stretches:
            values = {x: local[:, entries] for x, entries in block.locals.items()}
            unit[:, block.weights] *= evaluate([block.scale], values)[0]
        local[:, self.indicators] = local[:, self.indicators] > 0
        return position, local[:, : self.reading.hierarchy.n_locals], unit


def as_mixture(reading: Reading, rows: tuple[Rows, ...]) -> Mixture:
    """`rows` are the reading's, in closed form where they have one."""
    regression = reading.regression
    ties = regression.ties
    assert ties
    is_indicator = np.zeros(ties.n_locals, dtype=bool)
    for name, span in reading.locals.items():
        is_indicator[span] = reading.sites.latent[name].site.is_discrete
    ties, stretches = _with_signs(ties, is_indicator), []
    for name, span in reading.weights.items():
        if reading.sites.latent[name].kind == "Normal" or name in reading.lifter.roles.stated:
            continue
        first, local = ties.n_locals, Expression()
        is_laplace = reading.sites.latent[name].kind == "Laplace"
        stretch = math.sqrt(2) * exp(0.5 * local) if is_laplace else exp(-0.5 * local)
        weights = np.arange(span.start, span.stop)
        stretches.append(Scales(weights, stretch, {local: first + np.arange(len(weights))}))
        ties = replace(
            ties,
            locals=(*ties.locals, *_mixing_priors(reading, name, first)),
            scales=tuple(_stretched(ties.scales, stretches[-1])),
        )
    doubts = {
        source.site: Doubt(
            "label-switching",
            "Site {site} is a mixture whose components have the same prior, so their labels can "
            "be exchanged, and the chains may show only one labelling.",
            "Trust only what does not depend on the labels, or give the components an order or "
            "different priors.",
            {"site": repr(source.site)},
        )
        for part, source in zip(reading.hierarchy.rows, reading.sources, strict=True)
        if source.site in reading.sites.observed and has_exchangeable_components(reading, part)
    }
    indicators = np.flatnonzero(is_indicator)
    model = replace(regression.model, likelihood=Outcomes(rows))
    regression = replace(regression, model=model, ties=ties)
    return Mixture(reading, regression, tuple(stretches), indicators, tuple(doubts.values()))


def _with_signs(ties: Ties, is_indicator: Array) -> Ties:
    def prior(block: Locals) -> Locals:
        (chance,) = substitute([block.log_density], {block.local: block.local > 0})
        return replace(block, log_density=chance + normal(block.local) + math.log(2))

    def scale(block: Scales) -> Scales:
        signs = {x: x > 0 for x, entries in block.locals.items() if is_indicator[entries[0]]}
        return replace(block, scale=substitute([block.scale], signs)[0])

    return replace(
        ties,
        locals=tuple(prior(x) if is_indicator[x.entries[0]] else x for x in ties.locals),
        scales=tuple(map(scale, ties.scales)),
        has_switches=bool(is_indicator.any()),
    )


def _mixing_priors(reading: Reading, name: str, first: int) -> Iterator[Locals]:
    """Twice an Exponential variance gives a Laplace, and a Gamma precision a Student-t."""
    latent, local = reading.sites.latent[name], Expression()
    if "df" not in latent.parameters:
        shape = 1.0 if latent.kind == "Laplace" else 0.5
        yield Locals(first + np.arange(latent.position.size), local, log_gamma(local, shape))
        return
    names = np.broadcast_to(latent.parameters["df"], latent.position.shape).ravel()
    for entries, lanes, df in reading.lifter.by_kind(
        len(names), lambda on, some: on.lift(names[some])
    ):
        if lanes.unknowns:
            raise refusal(name, "has degrees of freedom that are sampled weight by weight")
        yield Locals(first + entries, local, log_gamma(local, 0.5 * df), lanes.data)


def _stretched(scales: tuple[Scales, ...], stretch: Scales) -> Iterator[Scales]:
    ((local, entries),), first = stretch.locals.items(), stretch.weights[0]
    others = np.setdiff1d(stretch.weights, np.concatenate([[], *(x.weights for x in scales)]))
    for block in (*scales, Scales(others, 1.0)):
        is_mine = (block.weights >= first) & (block.weights <= stretch.weights[-1])
        if not is_mine.all():
            yield block.some(~is_mine)
        if is_mine.any():
            mine = block.some(is_mine)
            locals = {**mine.locals, local: entries[mine.weights - first]}
            yield replace(mine, scale=mine.scale * stretch.scale, locals=locals)
