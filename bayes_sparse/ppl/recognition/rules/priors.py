"""The rules for a weight's prior on its own: plain, with a spike, Gamma–Laplace and horseshoe.

Each rule is given some weights that share every formula. It answers with a `Block`, or with None if
the pattern is not its own.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.models.priors.base import Prior
from bayes_sparse.models.priors.bernoulli_gaussian import BernoulliGaussian
from bayes_sparse.models.priors.bernoulli_laplace import BernoulliLaplace
from bayes_sparse.models.priors.gamma_laplace import GammaLaplace
from bayes_sparse.models.priors.gaussian import Gaussian
from bayes_sparse.models.priors.horseshoe import Horseshoe, draw_log_local
from bayes_sparse.models.priors.laplace import Laplace
from bayes_sparse.ppl.graph.nodes import Names
from bayes_sparse.ppl.recognition.dependencies import INDICATOR, Latent, batch
from bayes_sparse.ppl.recognition.families import SCALE_MIXTURES
from bayes_sparse.ppl.recognition.lifting import Lanes
from bayes_sparse.ppl.recognition.linear import distinct
from bayes_sparse.ppl.recognition.reading import Reading
from bayes_sparse.ppl.recognition.refusal import listed, refusal
from bayes_sparse.structure.formulas import Data, Scales
from bayes_sparse.structure.stated import StatedPrior
from bayes_sparse.symbolic.expression import Expression, Scalar, evaluate, log, substitute
from bayes_sparse.symbolic.program import Program

_LOCALS = np.array([-9.0, -2.0, -0.3, 0.0, 1.4, 4.0, 11.0])
_FAR = 40.0  # A log local at which a horseshoe's scale has reached its limit to the last digit.


@dataclass(frozen=True)
class Alike:
    """Weights of one site whose coefficient is one formula, `scale`, with no data left in it."""

    reading: Reading
    site: str
    weights: Array
    scale: Scalar
    local: Expression | None = None
    entries: Array = field(default_factory=lambda: np.zeros(0, dtype=int))
    local_site: str = ""

    @property
    def latent(self) -> Latent:
        return self.reading.sites.latent[self.site]

    @property
    def local_kind(self) -> str:
        return self.reading.sites.latent[self.local_site].kind if self.local_site else ""

    @property
    def has_own_locals(self) -> bool:
        return len(np.unique(self.entries)) == len(self.entries)

    def scale_at(self, local: float) -> Scalar:
        return (
            substitute([self.scale], {self.local: local})[0]
            if self.local is not None
            else self.scale
        )

    def scale_is(self, formula: Callable[..., Array], *parts: Scalar) -> bool:
        """Whether the scale is this function of the local and of the parts, at some positions."""
        position = self.reading.hierarchy.position
        trials = np.random.default_rng(0).normal(0, 0.7, (len(position), len(_LOCALS)))
        values = dict(zip((*position, self.local), (*trials, _LOCALS), strict=True))
        scale, *given = evaluate([self.scale, *parts], values)  # type: ignore[arg-type]
        return np.allclose(scale, formula(_LOCALS, *given), rtol=1e-9, atol=0)

    def some(self, lanes: Array) -> "Alike":
        entries = self.entries[lanes] if self.local_site else self.entries
        return Alike(
            self.reading,
            self.site,
            self.weights[lanes],
            self.scale,
            self.local,
            entries,
            self.local_site,
        )


@dataclass(frozen=True)
class Block:
    """Weights with one prior. `draw_local` takes draws of the weights, and of `parameters`."""

    alike: Alike
    prior: Prior
    parameters: tuple[Scalar, ...] = ()
    draw_local: Callable[..., Array] | None = None


def blocks(reading: Reading) -> Iterator[Block]:
    for alike in _alike(reading):
        for rule in (plain, spike_and_slab, gamma_laplace, horseshoe):
            if matches := rule(alike):
                yield from matches
                break
        else:
            what = "the indicators" if alike.local_kind == INDICATOR else "the local scales"
            raise refusal(
                alike.site,
                f"has a prior with {what} {alike.local_site!r}, which is none of spike-and-slab, "
                "Gamma–Laplace or the horseshoe with a scale for each weight",
                "Use method='gibbs'.",
            )


def plain(alike: Alike) -> list[Block]:
    return [] if alike.local_site else [Block(x, prior) for x, prior in _slabs(alike, alike.scale)]


def spike_and_slab(alike: Alike) -> list[Block]:
    """Each weight, or group of weights, is a slab times an indicator."""
    if alike.local_kind != INDICATOR or alike.scale_at(0.0) != 0.0:
        return []
    matches = []
    for lanes, (chance,) in _of_local(alike, "probability", as_arrays=True):
        for part, slab in _slabs(alike.some(lanes), alike.scale_at(1.0)):
            spiked = {Gaussian: BernoulliGaussian, Laplace: BernoulliLaplace}.get(type(slab))
            mine = chance if isinstance(chance, Expression) else np.maximum(chance, 1e-300)
            if isinstance(mine, np.ndarray):
                mine = mine[np.isin(alike.weights[lanes], part.weights)]
            values = (getattr(slab, name) for name in slab.domains)
            prior = spiked(mine, *values) if spiked else slab.including(mine)
            matches.append(Block(part, prior))
    return matches


def gamma_laplace(alike: Alike) -> list[Block]:
    """A Laplace weight whose rate is Gamma."""
    if (alike.latent.kind, alike.local_kind) != ("Laplace", "Gamma") or not alike.has_own_locals:
        return []
    scale = alike.scale_at(0.0)
    if not alike.scale_is(lambda t, s: s * np.exp(-t), scale):
        return []

    def draw(rng: np.random.Generator, w: Array, shape: Array, scale: Array) -> Array:
        return np.log(rng.gamma(shape + 1, 1 / (shape + np.abs(w / scale))))

    return [
        Block(alike.some(lanes), GammaLaplace(shape, shape * abs(scale)), (shape, scale), draw)
        for lanes, (shape,) in _of_local(alike, "concentration")
    ]


def horseshoe(alike: Alike) -> list[Block]:
    """A Normal weight with a half-Cauchy scale, whether a slab caps that or not."""
    if (alike.latent.kind, alike.local_kind) != (
        "Normal",
        "half-Cauchy",
    ) or not alike.has_own_locals:
        return []
    low, high = abs(alike.scale_at(-_FAR) * math.exp(_FAR)), abs(alike.scale_at(_FAR))
    if not alike.scale_is(lambda t, a, b: ((a * np.exp(t)) ** -2 + b**-2) ** -0.5, low, high):
        return []
    return [Block(alike, Horseshoe(low, high), (low, high), draw_log_local)]


def _alike(reading: Reading) -> Iterator[Alike]:
    hierarchy = reading.hierarchy
    factor_of = hierarchy.factor_of[: hierarchy.n_weights]
    is_plain = np.ones(hierarchy.n_weights, dtype=bool)
    for block in hierarchy.scales:
        is_plain[block.weights] = False
    unscaled = [
        Scales(np.flatnonzero(is_plain & (factor_of == k)), x)
        for k, x in enumerate(hierarchy.factors)
    ]
    for name, span in reading.weights.items():
        for whole in (*unscaled, *hierarchy.scales):
            block = whole.some((whole.weights >= span.start) & (whole.weights < span.stop))
            if not len(block.weights):
                continue
            owners = [
                next(x for x, at in reading.locals.items() if at.start <= entries[0] < at.stop)
                for entries in block.locals.values()
            ]
            if len(owners) > 1:
                raise refusal(
                    name, f"has local scales in both {listed(owners)}", "Use method='gibbs'."
                )
            for lanes, (scale,) in _without_data([block.scale], block.data, len(block.weights)):
                local = [each for x, at in block.locals.items() for each in (x, at[lanes])]
                yield Alike(reading, name, block.weights[lanes], scale, *local, *owners)  # type: ignore[arg-type]


def _without_data(
    formulas: list[Scalar], data: Data, n: int
) -> Iterator[tuple[Array, list[Scalar]]]:
    """The lanes that have the same data, and the formulas with those numbers put in."""
    some, kind = distinct(np.zeros(n), *data.values())
    for k, lane in enumerate(some):
        numbers = {x: float(values[lane]) for x, values in data.items()}
        yield np.flatnonzero(kind == k), substitute(formulas, numbers)


def _lifted(
    alike: Alike, names: list[Names], leaf: Names | None = None
) -> Iterator[tuple[Array, Lanes, list[Scalar]]]:
    def lift(lanes: Lanes, some: Array) -> list[Scalar]:
        lanes.leaves = frozenset() if leaf is None else frozenset([batch(leaf)])
        return [lanes.lift(each[some]) for each in names]

    for some, lanes, formulas in alike.reading.lifter.by_kind(len(names[0]), lift):
        if any(leaf is None or batch(x) != batch(leaf) for x in lanes.unknowns.values()):
            raise refusal(alike.site, "has a prior whose shape is sampled weight by weight")
        yield some, lanes, formulas


def _of_local(
    alike: Alike, parameter: str, as_arrays: bool = False
) -> Iterator[tuple[Array, list]]:
    """A parameter of the locals' prior, for lanes in which it is one formula, or else numbers."""
    reading = alike.reading
    latent, graph = reading.sites.latent[alike.local_site], reading.sites.graph
    names = np.broadcast_to(
        latent.parameters.get(parameter, graph.constant(1.0)), latent.value.shape
    )
    names = names.ravel()[alike.entries - reading.locals[alike.local_site].start]
    for some, lanes, formulas in _lifted(alike, [names]):
        if as_arrays and formulas[0] in lanes.data:
            yield some, [lanes.data[formulas[0]]]
        else:
            yield from ((some[at], x) for at, x in _without_data(formulas, lanes.data, len(some)))


def _slabs(alike: Alike, scale: Scalar) -> Iterator[tuple[Alike, Prior]]:
    """The prior of scale × ε."""
    latent, sites, position = alike.latent, alike.reading.sites, alike.reading.hierarchy.position
    if latent.kind in ("Normal", "Laplace"):
        yield alike, Gaussian(abs(scale)) if latent.kind == "Normal" else Laplace(1 / abs(scale))
        return
    is_standard, graph = latent.kind in SCALE_MIXTURES, sites.graph
    unit = latent.position if is_standard else latent.value
    bounds = {"lower_bound": graph.constant(-math.inf), "upper_bound": graph.constant(math.inf)}
    bounds |= {} if is_standard else sites.bounds(alike.site)
    names = [
        unit,
        latent.log_density if is_standard else sites.own_density(alike.site),
        *bounds.values(),
    ]
    places = alike.weights - alike.reading.weights[alike.site].start
    names = [np.broadcast_to(each, unit.shape).ravel()[places] for each in names]
    for some, lanes, formulas in _lifted(alike, names, unit):
        for at, (variable, density, low, high) in _without_data(formulas, lanes.data, len(some)):
            assert isinstance(variable, Expression)
            w = Expression()
            (density,) = substitute([density], {variable: w / scale})
            ends = [x if isinstance(x, float) and math.isinf(x) else x * scale for x in (low, high)]
            program = Program.of([w, *position], [density - log(abs(scale)), *ends, scale])
            trials = np.linspace(-4, 4, 9) * np.random.default_rng(0).choice(
                [-1, 1], (len(position), 9)
            )
            if np.any(program([0.0, *trials])[3] <= 0) and not is_standard:
                raise refusal(
                    alike.site, "is multiplied by a hyperparameter that may change its sign"
                )
            yield alike.some(some[at]), StatedPrior(program, position)
