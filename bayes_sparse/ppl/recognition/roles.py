"""Which latent sites are weights, read from how the graph uses them.

Every site that could be a weight starts as one. It stops being one if it sets another's scale,
passes through a function before it meets the design, or only ever acts alone.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import NamedTuple

from bayes_sparse.ppl.graph.nodes import Names, NodeBatch
from bayes_sparse.ppl.recognition.dependencies import LINKED, Dependencies, batch
from bayes_sparse.ppl.recognition.families import SCALE_MIXTURES
from bayes_sparse.ppl.recognition.refusal import listed, refusal

FEW = 8  # A vector of up to this many numbers may be taken as so many hyperparameters.
_LOCATIONS = ("loc", "logits", "score")
_ADDITIVE = ("add", "sub", "neg", "copy", "sum", "product")


class Use(NamedTuple):
    """How a batch depends on the sites."""

    linear: frozenset[str] = frozenset()  # Weights.
    nonlinear: frozenset[str] = frozenset()
    others: frozenset[str] = frozenset()  # Hyperparameters, local scales and indicators.
    has_data: bool = False  # Whether numbers that vary, such as a design, have entered.

    def __or__(self, other: "Use") -> "Use":
        return Use(*map(or_, self, other))

    @property
    def weights(self) -> frozenset[str]:
        return self.linear | self.nonlinear

    @property
    def is_linear(self) -> bool:
        return bool(self.linear) and not self.nonlinear


@dataclass(frozen=True)
class Roles:
    weights: dict[str, Names]  # The numbers of each site that are its weights.
    uses: dict[int, Use]  # Of each batch.
    arguments: frozenset[int]  # The batches that distributions are given.
    inner: frozenset[int]  # Those, and all that they follow from.
    stated: tuple[str, ...]  # The sites of weights whose own log density is read as rows.


class _NotWeights(Exception):
    def __init__(self, sites: Collection[str]) -> None:
        self.sites = set(sites)


def find_roles(sites: Dependencies, *, any_prior: bool, promoted: Collection[str] = ()) -> Roles:
    """With `any_prior`, a site need not be a scale mixture of Normals to be a weight.

    The `promoted` sites are too many to be hyperparameters. They are weights whatever their prior
    is, and even if they multiply others.
    """
    graph, latents = sites.graph, sites.latent.items()
    linked = [name for name, latent in latents if latent.kind == LINKED and not any_prior]
    stated = [x for x in (*linked, *promoted) if sites.latent[x].kind not in SCALE_MIXTURES]
    weights = {
        name: latent.position if latent.kind in SCALE_MIXTURES or name in stated else latent.value
        for name, latent in latents
        if latent.kind in SCALE_MIXTURES
        or name in stated
        or (any_prior and latent.is_elementwise and not latent.site.is_discrete)
    }
    owners = {batch(latent.position): name for name, latent in sites.latent.items()}
    for name, latent in latents:
        if name in linked:
            continue  # Its density is rows, in which a mean may be a weight like any other.
        shaping = [x for key, x in latent.parameters.items() if key != "loc"]
        if latent.kind not in SCALE_MIXTURES:
            shaping += [latent.value]
        for k in graph.ancestors([latent.log_density, latent.log_slope, *shaping]):
            if owners.get(k, name) != name:
                weights.pop(owners[k], None)
    given = [x for name, each in sites.arguments.items() for x in each]
    given += [latent.value for latent in sites.latent.values()]
    arguments = frozenset(graph.ancestors(given, stop=range(len(graph.batches))))
    inner = frozenset(graph.ancestors(given))
    while True:
        try:
            uses = _uses(sites, weights, inner, {*stated, *promoted})
            _check_company(sites, weights, uses)
            break
        except _NotWeights as found:
            weights = {name: x for name, x in weights.items() if name not in found.sites}
    if not any(use.linear for use in uses.values()):
        raise refusal(
            next(iter(sites.observed)),
            "has no linear predictor with fixed columns: every site that enters it is a scale, "
            "passes through a function before it meets the data, or has a prior that ties its "
            "entries together",
            "Write a parameter as X @ w, or a function of that, with a Normal prior on w.",
        )
    return Roles(weights, uses, arguments, inner, tuple(x for x in stated if x in weights))


def _uses(
    sites: Dependencies, weights: dict[str, Names], inner: frozenset[int], kept: set[str]
) -> dict[int, Use]:
    leaves = {batch(x.position): Use(others=frozenset([name])) for name, x in sites.latent.items()}
    leaves |= {batch(names): Use(linear=frozenset([name])) for name, names in weights.items()}
    uses: dict[int, Use] = {}
    for k, made in enumerate(sites.graph.batches):
        operands = [reduce(or_, (uses[j] for j in each), Use()) for each in made.parents]
        if k in leaves or not operands:
            uses[k] = leaves.get(k, Use(has_data=made.size > 1))
            continue
        use = reduce(or_, operands, Use(has_data=made.operation == "product"))
        if use.weights and not _keeps_linear(made, operands):
            use = use._replace(linear=frozenset(), nonlinear=use.weights)
        if k in inner:
            _check_step(sites, made, operands, kept)
        if made.operation == "mul" and all(use.is_linear for use in operands):
            _check_product(sites, k, operands, is_inner=k in inner)
        uses[k] = use
    return uses


def _keeps_linear(made: NodeBatch, operands: list[Use]) -> bool:
    moving = [bool(use.weights) for use in operands]
    if made.operation == "mul":
        return not all(moving)
    if made.operation == "where":
        return not moving[0]
    return made.operation in _ADDITIVE or (made.operation == "div" and not moving[1])


def _check_step(sites: Dependencies, made: NodeBatch, operands: list[Use], kept: set[str]) -> None:
    """A step on the way to a distribution's argument."""
    if made.operation == "product" and operands[0].nonlinear:
        if operands[0].has_data:
            advice = "A predictor must be linear in the weights, so no hidden layer is solved."
            site, *_ = sorted(operands[0].nonlinear)
            raise refusal(site, "passes through a function between two designs", advice)
        raise _NotWeights(operands[0].nonlinear)
    if made.operation not in ("mul", "div") or not all(use.weights for use in operands):
        return
    first, second = operands
    involved = (first.weights | second.weights) - kept
    for use in sorted(operands, key=lambda use: use.has_data):
        others = [x for x in use.linear - kept if sites.latent[x].kind not in SCALE_MIXTURES]
        if others and len(involved) > 1:
            rivals = [x for x in involved if sites.latent[x].kind not in SCALE_MIXTURES]
            raise _NotWeights([min(rivals, key=lambda x: (sites.latent[x].value.size, x))])
    for one, other in ((first, second), (second, first)):
        scales = one.nonlinear - other.weights
        if other.linear and not one.has_data and scales and scales.isdisjoint(kept):
            raise _NotWeights(scales)


def _check_product(sites: Dependencies, product: int, operands: list[Use], is_inner: bool) -> None:
    """Of two sets of weights, each is linear given the other. The smaller becomes hyperparameters.

    Changing both signs would give a mirror image, unless something else fixes the larger's.
    """
    sizes = [sum(sites.latent[x].position.size for x in use.linear) for use in operands]
    batches, made = sites.graph.batches, sites.graph.batches[product]
    has_gaps = [any(batches[k].operation == "constant" for k in each) for each in made.parents]
    large = max((0, 1), key=lambda k: (has_gaps[k], sizes[k]))
    many, few = operands[large].linear, operands[1 - large].linear
    is_anchored = has_gaps[large] or any(
        sites.latent[x].kind == LINKED or _is_measured(sites, x, product) for x in many
    )
    if many.isdisjoint(few) and (is_anchored or (not is_inner and min(sizes) <= FEW)):
        raise _NotWeights(few)
    if is_inner:
        site, *others = sorted(many | few, key=lambda x: (-sites.latent[x].value.size, x))
        raise refusal(
            site,
            f"is multiplied by {listed(others) or 'itself'}, which can also take either sign, so "
            "the posterior may have mirror images",
            "Give a multiplier a positive prior, such as HalfNormal.",
        )


def _is_measured(sites: Dependencies, name: str, product: int) -> bool:
    """Whether a site is in the location of some observations that the product is not in."""
    paths = (
        sites.graph.ancestors([names])
        for site in sites.observed
        for key, names in sites.parameters(site).items()
        if key in _LOCATIONS
    )
    return any(batch(sites.latent[name].position) in x and product not in x for x in paths)


def _check_company(sites: Dependencies, weights: dict[str, Names], uses: dict[int, Use]) -> None:
    """A few numbers that never meet data or other weights, as a log noise does, are no weights."""
    joined = {x for use in uses.values() if use.has_data or len(use.linear) > 1 for x in use.linear}
    for name in sites.observed:
        for key, names in sites.parameters(name).items():
            if key in _LOCATIONS:
                ancestors = sites.graph.ancestors([names], stop=range(len(sites.graph.batches)))
                joined.update(*(uses[k].linear for k in ancestors if k in uses))
    alone = {name for name, names in weights.items() if name not in joined and names.size <= FEW}
    if alone == weights.keys():
        alone = {name for name in alone if sites.latent[name].kind not in SCALE_MIXTURES}
    if alone:
        raise _NotWeights(alone)
