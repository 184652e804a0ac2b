"""A model read from its graph: rows, a design, coefficients and priors, with its sites' names."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse.models.priors.gaussian import Gaussian
from bayes_sparse.ppl.graph.nodes import Names, batch_of, place_of
from bayes_sparse.ppl.graph.translation import LONGEST_CHAIN, SAMPLE_THE_STATES, Untranslatable
from bayes_sparse.ppl.recognition.dependencies import Dependencies, batch
from bayes_sparse.ppl.recognition.lifting import Lanes, Lifter, NotLocal, RowLanes
from bayes_sparse.ppl.recognition.linear import Coefficient, Expansion, assemble, distinct
from bayes_sparse.ppl.recognition.refusal import refusal
from bayes_sparse.ppl.recognition.roles import FEW, Roles, find_roles
from bayes_sparse.ppl.recognition.summands import Summands
from bayes_sparse.ppl.tracing import Point
from bayes_sparse.structure.formulas import NO_WEIGHT, Locals, Outcomes, Rows, Scales, Ties
from bayes_sparse.structure.hierarchy import Hierarchy
from bayes_sparse.structure.hyperparameters import Hyperparameters
from bayes_sparse.structure.model import Model, Term
from bayes_sparse.structure.regression import Regression
from bayes_sparse.symbolic.expression import Expression, Scalar, in_order

MOST_SHARED_BY_PRIORS = 64  # The samplers of independent priors move these one at a time.
MOST_PREDICTORS = 64


@dataclass(frozen=True)
class Source:
    """Which entries of a site some rows are, and the graph's numbers for their predictors.

    Rows that were found inside a sum are no entries of the site.
    """

    site: str
    entries: Array | None
    predictors: tuple[Names, ...]


@dataclass(frozen=True)
class Reading:
    """`regression` is the model, except that its ε have the priors of the sites in `weights`, and
    that an indicator's local is 0 or 1. Each site has a span of the position, the locals or ε.
    """

    sites: Dependencies
    lifter: Lifter
    regression: Regression
    sources: tuple[Source, ...]
    hyperparameters: dict[str, slice]
    locals: dict[str, slice]
    weights: dict[str, slice]

    @cached_property
    def hierarchy(self) -> Hierarchy:
        return Hierarchy.of(self.regression)

    def given(self, position: Array, local: Array, unit: Array) -> dict[int, Array]:
        """Draws of the graph's free numbers, by batch."""
        latent, weights = self.sites.latent, self.lifter.roles.weights
        given = {
            batch(latent[x].position): position[:, at] for x, at in self.hyperparameters.items()
        }
        given |= {batch(latent[x].position): local[:, at] for x, at in self.locals.items()}
        return given | {batch(weights[x]): unit[:, at] for x, at in self.weights.items()}

    def site_values(self, position: Array, local: Array, unit: Array) -> Point:
        """Draws of the latent sites, and of the deterministic ones if the graph has them."""
        model, wanted = self.sites.model, {x: site.value for x, site in self.sites.latent.items()}
        wanted |= self.sites.deterministic or {}
        given = self.given(position, local, unit)
        values = self.sites.graph.evaluate(list(wanted.values()), given, len(unit))
        draws = {
            name: drawn
            if (kind := model.sites[name].value.dtype).kind == "f"
            else drawn.astype(kind)
            for name, drawn in zip(wanted, values, strict=True)
        }
        return draws

    def at_sites(self, wanted: list[Names], draws: Point) -> list[Array]:
        """The graph's numbers, from draws of the user's own sites."""
        n = len(next(iter(draws.values())))
        given = {
            batch(x.value): draws[name].reshape(n, -1) for name, x in self.sites.latent.items()
        }
        return self.sites.graph.evaluate(wanted, given, n)


def read(sites: Dependencies, *, any_prior: bool) -> Reading:
    """A site that is no weight is first taken for local scales, unless it is small or one event.

    If it does more than that, it is tried as weights with a prior of their own, and last as
    hyperparameters, of which many are costly.
    """
    shared, promoted = set[str](), set[str]()
    while True:
        roles = find_roles(sites, any_prior=any_prior, promoted=promoted)
        sizes = {names.size for names in roles.weights.values()}
        names = [
            name
            for name, latent in sites.latent.items()
            if name not in roles.weights
            and not latent.site.is_discrete
            and (
                name in shared
                or not latent.is_elementwise
                or latent.value.size == 1
                or (latent.value.size <= FEW and latent.value.size not in sizes)
            )
        ]
        _check_count(sites, names, MOST_SHARED_BY_PRIORS if any_prior else LONGEST_CHAIN)
        try:
            return _read(sites, roles, names)
        except NotLocal as found:
            for name in found.sites:
                if sites.latent[name].site.is_discrete:
                    advice = "Write the weights as indicator * slab, and use it nowhere else."
                    raise refusal(name, "does more than switch some weights off", advice) from None
            assert not shared.issuperset(found.sites)
            many = {x for x in found.sites if sites.latent[x].value.size > FEW and not any_prior}
            fresh = many - promoted - shared
            promoted |= fresh
            shared |= set() if fresh else set(found.sites)
        except UnsupportedModel:
            if not promoted & roles.weights.keys():
                raise
            shared, promoted = shared | promoted, set()


def _check_count(sites: Dependencies, shared: list[str], most: int) -> None:
    sizes = {name: sites.latent[name].position.size for name in shared}
    if sum(sizes.values()) > most:
        raise refusal(
            largest := max(shared, key=sizes.__getitem__),
            f"has {sizes[largest]} entries that are neither weights of a linear predictor nor "
            f"their scales, and the limit for all such is {most}",
            "Give them a Normal, Laplace or Student-t prior, on the scale of the predictor.",
        )


def _spans(sizes: dict[str, int]) -> dict[str, slice]:
    ends = np.cumsum([0, *sizes.values()]).tolist()
    return dict(zip(sizes, map(slice, ends, ends[1:]), strict=False))


def _read(sites: Dependencies, roles: Roles, shared: list[str]) -> Reading:
    sizes = {name: latent.position.size for name, latent in sites.latent.items()}
    lifter = Lifter(sites, roles, shared)
    local = _spans({name: sizes[name] for name in lifter.local.values()})
    expansion = Expansion(
        sites.graph, roles.weights.values(), lambda k: bool(lifter.use(k).weights), lifter.is_global
    )
    rows, sources, coefficients = [], [], list[Coefficient]()
    log_prior: Scalar = 0.0
    priors: list[Locals] = []
    try:
        for name in shared:
            log_prior = sum(map(lifter.scalar, sites.latent[name].log_density.flat), log_prior)
        for name, span in local.items():
            priors += _local_priors(lifter, sites.latent[name].log_density, name, span)
        first = 0
        for name in (*sites.observed, *roles.stated):
            is_prior = name in roles.stated
            densities = sites.latent[name].log_density if is_prior else sites.observed[name]
            is_by_row = densities.size > 1 and not (
                is_prior and sites.model.latent[name].family.event_dim
            )
            for part, source in _rows(lifter, name, Summands(lifter, densities, is_by_row)):
                rows.append(replace(part, first=first))
                sources.append(source)
                for names in source.predictors:
                    coefficients += expansion.coefficients(lifter, names, first)
                    first += part.size
    except Untranslatable as error:
        advice = "Each row's log density must be a short formula in a few linear predictors."
        raise refusal(name, str(error), error.advice or advice) from None
    weights = _spans({name: sizes[name] for name in roles.weights})
    columns = _Columns(lifter, local, weights, coefficients)
    flat = np.concatenate([np.zeros(0, dtype=int), *(np.r_[weights[x]] for x in roles.stated)])
    ties = Ties(
        tuple(priors),
        tuple(columns.scales),
        tuple(columns.factors),
        columns.weight_of,
        columns.factor_of,
        flat=flat,
    )
    design = assemble(columns.pieces, (first, len(columns.weight_of)))
    model = Model((Term(Gaussian(1.0), expansion.n_weights),), Outcomes(tuple(rows)))
    regression = replace(
        Regression.of(design, np.zeros(first), model),
        hyperparameters=Hyperparameters((), lifter.position, log_prior),
        start=np.zeros(len(lifter.position)),
        ties=ties,
    )
    position = _spans({name: sizes[name] for name in shared})
    return Reading(sites, lifter, regression, tuple(sources), position, local, weights)


def _local_priors(lifter: Lifter, densities: Names, name: str, span: slice) -> Iterator[Locals]:
    flat = densities.ravel()
    for entries, lanes, density in lifter.by_kind(len(flat), lambda on, some: on.lift(flat[some])):
        if others := {lifter.local[batch(x)] for x in lanes.unknowns.values()} - {name}:
            raise NotLocal(*others)
        (variable,) = lanes.unknowns or [Expression()]
        yield Locals(span.start + entries, variable, density, lanes.data)


def _rows(lifter: Lifter, site: str, summands: Summands) -> Iterator[tuple[Rows, Source]]:
    def lift(lanes: Lanes, some: Array) -> Scalar:
        assert isinstance(lanes, RowLanes)
        density = lanes.lift(summands.rows[some])
        if len(lanes.unknowns) > MOST_PREDICTORS:
            raise Untranslatable(f"has {len(lanes.unknowns)} linear predictors in each row")
        lanes.merge_repeats()
        return density

    kinds = lifter.by_kind(len(summands.rows), lift, RowLanes) if len(summands.rows) else ()
    for some, lanes, density in kinds:
        source = Source(site, some if summands.is_whole else None, tuple(lanes.unknowns.values()))
        yield Rows(0, len(some), density, tuple(lanes.unknowns), lanes.data), source
    if summands.pools:
        pooled = Rows(0, len(summands.members), 0.0, (Expression(),), {}, pools=summands.pools)
        yield pooled, Source(site, None, (summands.members,))


class _Columns:
    """One column for each weight and coefficient, however many paths lead from it to the rows."""

    def __init__(
        self,
        lifter: Lifter,
        local: dict[str, slice],
        weights: dict[str, slice],
        coefficients: list[Coefficient],
    ) -> None:
        self._lifter, self._local, self._weights = lifter, local, weights
        self.factors: list[Scalar] = [1.0]
        self.scales: list[Scales] = []
        n_weights = max(span.stop for span in weights.values())
        numbers: dict[Hashable, int] = {1.0: 0}
        scaled: dict[Hashable, list[Coefficient]] = {}
        factor_of, plain = [], np.zeros(n_weights + 1, dtype=bool)
        for each in coefficients:
            form = _form(each.formula, (*each.lanes.unknowns, *each.lanes.data))
            if each.lanes.unknowns or each.lanes.data:
                scaled.setdefault(form, []).append(each)
            else:
                plain[each.weights] = True
                if numbers.setdefault(form, len(numbers)) == len(self.factors):
                    self.factors.append(each.formula)
            factor_of.append(np.full(len(each.weights), numbers.get(form, 0)))
        plain[NO_WEIGHT] = True
        for alike in scaled.values():
            self.scales.append(block := self._scales(alike))
            if plain[block.weights].any():
                self._refuse(alike[0], block.weights[plain[block.weights]][0])
            plain[block.weights] = True
        unused = np.flatnonzero(~plain)
        every_weight = np.concatenate([*(each.weights for each in coefficients), unused])
        every_factor = np.concatenate([*factor_of, 0 * unused])
        some, column = distinct(every_weight % (n_weights + 1), every_factor)
        self.weight_of, self.factor_of = every_weight[some], every_factor[some]
        columns = np.split(column, np.cumsum([len(each.weights) for each in coefficients]))
        self.pieces = [
            (x.terms, at[x.lane_of]) for x, at in zip(coefficients, columns, strict=False)
        ]

    def _scales(self, alike: list[Coefficient]) -> Scales:
        lanes, weights = alike[0].lanes, np.concatenate([each.weights for each in alike])
        values = [[*each.lanes.unknowns.values(), *each.lanes.data.values()] for each in alike]
        arrays = [np.concatenate(parts) for parts in zip(*values, strict=True)]
        some, _ = distinct(weights, *arrays)
        if len(repeated := weights[some][1:][np.diff(weights[some]) == 0]):
            self._refuse(alike[0], repeated[0])
        owners = [set(batch_of(x).tolist()) for x in arrays[: len(lanes.unknowns)]]
        if sum(map(len, owners)) > len(set().union(*owners)):
            self._refuse(alike[0], weights[0])
        numbers = {}
        for variable, names in zip(lanes.unknowns, arrays, strict=False):
            numbers[variable] = place_of(names[some])
            for k, where in self._lifter.graph.split(names[some]):
                numbers[variable][where] += self._local[self._lifter.local[k]].start
        data = dict(zip(lanes.data, (x[some] for x in arrays[len(numbers) :]), strict=True))
        return Scales(weights[some], alike[0].formula, numbers, data)

    def _refuse(self, coefficient: Coefficient, weight: int) -> None:
        if unknowns := coefficient.lanes.unknowns.values():
            raise NotLocal(*(self._lifter.local[batch(names)] for names in unknowns))
        spans = self._weights.items()
        raise refusal(
            next((name for name, span in spans if span.start <= weight < span.stop), min(spans)[0]),
            "is in a predictor whose columns are themselves a function of hyperparameters",
            "Transform the data before the model, so that each column is fixed up to a scale. "
            + SAMPLE_THE_STATES,
        )


def _form(formula: Scalar, variables: tuple[Expression, ...]) -> Hashable:
    """Equal for formulas that differ only in these variables' identities, or a product's order."""
    forms: dict[Scalar, Hashable] = {x: ("lane", k) for k, x in enumerate(variables)}
    for node in in_order([formula]):
        operands = [forms.get(x, x) for x in node.operands]
        if node.operation in ("add", "mul"):
            operands.sort(key=hash)
        forms.setdefault(node, (node.operation, *operands) if operands else node)
    return forms.get(formula, formula)
