"""Reading Gamma–Laplace coding from the graph.

Each signal is a linear predictor whose weights are its codes, so its dictionary is that predictor's
design. To see which entry of a site a coefficient uses, the entries are set to 1, 2, 3 and so on.
"""

from collections.abc import Iterator
from functools import cache
from itertools import product

import numpy as np
from numpyro import distributions as dist

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse.ppl.graph.nodes import Graph, Names, place_of
from bayes_sparse.ppl.graph.translation import Translation, Untranslatable
from bayes_sparse.ppl.recognition.coding import (
    NOT_LINEAR,
    CodingSites,
    RecognisedCoding,
    ScalarSite,
)
from bayes_sparse.ppl.recognition.dependencies import batch
from bayes_sparse.ppl.recognition.families import BY_BOUNDS
from bayes_sparse.ppl.recognition.linear import Expansion, Terms
from bayes_sparse.ppl.recognition.refusal import refusal
from bayes_sparse.ppl.tracing import Point, TracedModel, unwrap
from bayes_sparse.structure.coding import POSITIONS, CodingStructure
from bayes_sparse.structure.formulas import NO_WEIGHT

# The power of each family's value that is a Gamma-distributed rate.
_RATE_POWERS = {dist.Gamma: 1, dist.Exponential: 1, dist.InverseGamma: -1}
_LINEAR = ("variable", "copy", "add", "sub", "neg", "sum", "product", "mul", "div", "where")
_MAX_HYPERPARAMETERS = 3
_SIGNALS_AT_ONCE = 8  # A matrix product's terms grow with the square of this.
_ROUNDING = 1e-12
_ORIGIN = len(POSITIONS) // 2  # The position 0.


def looks_like_coding(model: TracedModel) -> bool:
    """Whether Normal observations come from Laplace codes that share Gamma rates."""
    try:
        sites = _sites_of(model)
    except UnsupportedModel:
        return False
    return model.start[sites.rates].size < model.start[sites.codes].size


def recognise_coding(model: TracedModel) -> RecognisedCoding:
    """Raises `UnsupportedModel` unless some layout reproduces the function's log density."""
    sites, failures = _sites_of(model), []
    if len(sites.hyperparameters) > _MAX_HYPERPARAMETERS:
        raise refusal(sites.hyperparameters[-1], f"is one of over {_MAX_HYPERPARAMETERS} scalars")
    for name, density in model.at_start.evaluation.log_density.items():
        if density.size != model.sites[name].value.size:
            raise refusal(name, "has a distribution whose shape is not that of its value")
    reader = _CodingReader(model, sites)
    for entries, codes in product(_layouts(reader.mean), _layouts(model.start[sites.codes])):
        if len(entries) != len(codes):
            continue
        try:
            coding = reader.read(entries, codes)
            coding.verify_at_random()
        except UnsupportedModel as error:
            failures.append(error)
        else:
            return coding
    raise failures[0] if failures else refusal(sites.codes, "is not one code for each signal")


def _sites_of(model: TracedModel) -> CodingSites:
    """The sites are told apart by their distributions."""
    observed, *others = model.observed
    arrays = {n: type(site.family) for n, site in model.latent.items() if site.value.size > 1}
    codes, rates, dictionary = (
        next((name for name, family in arrays.items() if family in families), None)
        for families in ([dist.Laplace], _RATE_POWERS, [dist.Normal])
    )
    noise = model.observed[observed].family
    if isinstance(noise, dist.MaskedDistribution):
        noise = unwrap(noise.base_dist)
    if not (codes and rates) or type(noise) is not dist.Normal:
        reason = "is not Normal around Gamma–Laplace codes times a dictionary"
        raise refusal(
            observed, f"{reason}, which is all that variational EM solves", "Use method='auto'."
        )
    others += [name for name in arrays if name not in (codes, rates, dictionary)]
    others += [name for name, site in model.latent.items() if site.is_discrete]
    if others:
        reason = "is not the signals, codes, rates, Normal dictionaries or a scale of coding"
        raise refusal(others[0], reason)
    scalars = tuple(name for name in model.latent if name not in arrays)
    return CodingSites(observed, codes, rates, dictionary, scalars)


def _layouts(array: Array) -> tuple[Array, Array]:
    """Its flat positions with a row for each signal, if signals are its rows or its columns."""
    rows = np.arange(array.size).reshape(-1, array.shape[-1] if array.shape else 1)
    return rows, rows.T


class _CodingReader:
    """At the origin the codes are 0, the rates and open atoms 1, and each scalar at position 0."""

    def __init__(self, model: TracedModel, sites: CodingSites) -> None:
        self.model, self.sites, self.graph = model, sites, Graph()
        self.values = {name: self.graph.variable(x.shape) for name, x in model.start.items()}
        self.slots = Translation(model.tape, self.graph, block_products=True)
        self.slots.known |= enumerate(self.values.values())
        self.mean = self._parameter(sites.observed, "loc")
        self.grids = {name: self._grid(name) for name in sites.hyperparameters}
        self.origin = {name: np.ones(x.size) for name, x in model.start.items()}
        self.origin[sites.codes] *= 0
        self.origin |= {name: values[[_ORIGIN]] for name, (values, _) in self.grids.items()}

        with_codes = {batch(self.values[sites.codes])}
        for k in self.graph.ancestors([self.mean]):
            if any(map(with_codes.intersection, self.graph.batches[k].parents)):
                with_codes.add(k)
        if any(self.graph.batches[k].operation not in _LINEAR for k in with_codes):
            raise refusal(sites.observed, NOT_LINEAR)
        codes = [self.values[sites.codes]]
        self.expansion = Expansion(self.graph, codes, with_codes.__contains__, lambda _: True)

    @np.errstate(all="ignore")
    def read(self, entries: Array, codes: Array) -> RecognisedCoding:
        """`entries` and `codes` are the flat positions of each signal's, in their sites."""
        model, sites = self.model, self.sites
        power = _RATE_POWERS[type(model.latent[sites.rates].family)]
        numbered_rates = {sites.rates: self._numbered(sites.rates) ** power}
        scales = self._parameter(sites.codes, "scale").ravel()[codes]
        code_scale = self._at(scales[0, 0]).item()
        rate_numbers = self._at(scales) / self._at(scales, numbered_rates)
        is_centred = bool(np.any(np.abs(rate_numbers - 1) > 1e-9))
        if not is_centred:
            plain, divided = (
                np.array([np.linalg.norm(x, axis=1) for x in self._atoms(entries, codes, moved)])
                for moved in ({}, numbered_rates)
            )
            rate_numbers = plain / divided
        of_classes, classes = np.unique(rate_numbers.round(), axis=0, return_inverse=True)
        places = {sites.observed: entries, sites.codes: codes}
        places[sites.rates] = self._places(sites.rates, of_classes)

        site = sites.dictionary
        moved = {site: self._numbered(site)} if site else {}
        atoms, dictionary_of = _distinct(self._atoms(entries, codes, moved))
        base, gain, atom_scale = atoms, np.ones(()), None
        if site:
            some = np.unique(dictionary_of, return_index=True)[1]
            base, at_one = (
                np.array([*self._atoms(entries[some], codes, {site: x * self.origin[site]})])
                for x in (0.0, 1.0)
            )
            gain = at_one - base
            places[site] = self._places(site, (atoms - base) / gain)
            if len(places[site]) > len(gain):
                raise refusal(site, "has a dictionary that no signal uses", "Leave that one out.")
            atoms = base + gain * self._arranged(site, "loc", places)
            atom_scale = np.abs(gain) * self._arranged(site, "scale", places)

        observed = model.observed[sites.observed]
        offset = self._arranged(sites.observed, "loc", places)
        if not (np.isfinite(atoms).all() and np.isfinite(offset).all()):
            raise refusal(sites.observed, NOT_LINEAR)
        is_seen = np.ones(entries.shape, bool)
        if isinstance(observed.family, dist.MaskedDistribution):
            is_seen = model.at_start.evaluation.log_density[sites.observed].ravel()[entries] != 0
        scalars = {name: self._scalar(name) for name in sites.hyperparameters}
        tables = np.zeros((len(scalars), len(POSITIONS), 4))
        for table, scalar in zip(tables, scalars.values(), strict=True):
            noise, on_alpha, on_beta, on_scale, on_atoms = scalar.log_factors.T
            log_prior = scalar.log_density + scalar.log_jacobian
            table[:] = np.column_stack([log_prior, noise, on_alpha, on_beta + on_scale + on_atoms])
        structure = CodingStructure(
            signals=np.where(is_seen, observed.value.ravel()[entries] - offset, 0.0),
            precision=np.where(is_seen, self._arranged(sites.observed, "scale", places) ** -2, 0.0),
            dictionaries=atoms,
            dictionary_of=dictionary_of,
            classes=classes.ravel(),
            alpha=self._arranged(sites.rates, "concentration", places),
            beta=self._arranged(sites.rates, "rate", places) * code_scale,
            atom_scale=atom_scale,
            hyperparameters=tables,
        )
        return RecognisedCoding(
            model, sites, structure, scalars, places, power, is_centred, code_scale, base, gain
        )

    def _terms(self, means: Names) -> Iterator[Terms]:
        for terms in self.expansion.terms(means.ravel()):
            if terms.names[0] != NO_WEIGHT:
                yield terms

    def _atoms(self, entries: Array, codes: Array, moved: Point) -> Iterator[Array]:
        """For each row of `entries`, its dictionary: (atoms, features)."""
        n_atoms, atom_of = codes.shape[1], codes.argsort(axis=None) % codes.shape[1]
        whole_batch = cache(lambda k: self._at(self.graph.names_in(k), moved))
        means = self.mean.ravel()[entries]
        for first in range(0, len(means), _SIGNALS_AT_ONCE):
            some = means[first : first + _SIGNALS_AT_ONCE]
            design = np.zeros((some.size, n_atoms))
            for terms in self._terms(some):
                values = terms.value.copy()
                for names, power in terms.factors:
                    for k, where in self.graph.split(names):
                        values[where] *= whole_batch(k)[place_of(names[where])] ** power
                n_rows = some.size if terms.through is None else terms.through.shape[1]
                cells = terms.row * n_atoms + atom_of[terms.names]
                part = np.bincount(cells, values, n_rows * n_atoms).reshape(n_rows, n_atoms)
                design += part if terms.through is None else terms.through @ part
            yield from design.reshape(*some.shape, n_atoms).mT

    def _scalar(self, name: str) -> ScalarSite:
        """Its factors are read from first entries. Verification shows whether they hold for all."""
        (values, log_jacobian), sites = self.grids[name], self.sites

        def over_grid(names: Names) -> Array:
            first = np.asarray(names.flat[0])
            if batch(self.values[name]) not in self.graph.ancestors([first]):
                return np.full(len(values), self._at(first))
            return self._draws(first, {name: values[:, None]}, len(values))

        def log_factor(names: Names) -> Array:
            factor = over_grid(names)
            return np.log(factor / factor[_ORIGIN]) if np.ptp(factor) else np.zeros(len(factor))

        scaled = [(sites.observed, "scale"), (sites.rates, "concentration"), (sites.rates, "rate")]
        logs = [log_factor(self._parameter(*pair)) for pair in (*scaled, (sites.codes, "scale"))]
        on_atoms = next((x.factors for entry in self.mean.flat for x in self._terms(entry)), ())
        logs.append(sum((power * log_factor(x) for x, power in on_atoms), np.zeros(len(values))))
        slot = self.model.tape.outputs.evaluation.log_density[name]
        log_density = over_grid(self._translated(name, slot))
        if not (np.isfinite(logs).all() and np.isfinite(log_density).all()):
            raise refusal(name, "is not a positive factor on the noise, the rates or the codes")
        log_factors = np.where(np.abs(logs) < _ROUNDING, 0.0, logs).T
        return ScalarSite(values, log_density, log_jacobian, log_factors)

    def _grid(self, name: str) -> tuple[Array, Array]:
        """A scalar's value at each position, and the log of that map's slope."""
        ends = {k: x for k, x in self.model.at_start.bounds[name].items() if np.isfinite(x).all()}
        standard = BY_BOUNDS[tuple(sorted(ends))]
        given = [
            self.graph.constant(x) for x in (POSITIONS, *map(ends.__getitem__, standard.parameters))
        ]
        maps = [self.graph.call(f, *given).ravel() for f in (standard.value, standard.log_slope)]
        (values,), (log_slope,) = self.graph.evaluate(maps, {}, 1)
        return values, log_slope

    def _translated(self, site: str, slot: Array) -> Names:
        try:
            return self.slots[int(slot)]
        except Untranslatable as error:
            raise refusal(site, str(error), error.advice) from None

    def _parameter(self, site: str, key: str) -> Names:
        """For each entry of the site. An Exponential has a concentration of 1."""
        slot = self.model.tape.outputs.evaluation.parameters[site].get(key)
        names = self.graph.constant(1.0) if slot is None else self._translated(site, slot)
        return np.broadcast_to(names, self.model.at_start.evaluation.log_density[site].shape)

    def _arranged(self, site: str, key: str, places: dict[str, Array]) -> Array:
        return self._at(self._parameter(site, key).ravel()[places[site]])

    def _at(self, names: Names, moved: Point | None = None) -> Array:
        return self._draws(np.asarray(names), moved or {}, 1)[0]

    def _draws(self, names: Names, moved: Point, n: int) -> Array:
        given = {
            batch(self.values[site]): np.broadcast_to(values, (n, self.values[site].size))
            for site, values in (self.origin | moved).items()
        }
        return self.graph.evaluate([names], given, n)[0]

    def _numbered(self, site: str) -> Array:
        return np.arange(1.0, self.values[site].size + 1)

    def _places(self, site: str, numbers: Array) -> Array:
        """Flat positions from the numbers that were read, followed by those that nothing uses."""
        index, size = np.nan_to_num(numbers, posinf=0).round() - 1, self.values[site].size
        unused = np.setdiff1d(np.arange(size), index)
        if index.size + len(unused) != size or len(unused) % index[0].size:
            raise refusal(site, "does not have one entry of its own for each atom in each class")
        if not np.isin(index, np.arange(size)).all():
            raise refusal(site, "does not enter the model as Gamma–Laplace coding has it")
        return np.concatenate([index, unused.reshape(-1, *index.shape[1:])]).astype(np.intp)


def _distinct(dictionaries: Iterator[Array]) -> tuple[Array, Array]:
    """The different ones in order of appearance, and which of them each is."""
    numbers: dict[bytes, int] = {}
    kept, which = list[Array](), list[int]()
    for atoms in dictionaries:
        which.append(numbers.setdefault(atoms.tobytes(), len(numbers)))
        if len(numbers) > len(kept):
            kept.append(atoms.copy())
    return np.array(kept), np.array(which, np.intp)
