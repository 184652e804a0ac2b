"""Reading the parts of a coding model off a user's function, by evaluating it at chosen points.

Nothing read here is trusted until `coding` has verified it.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpyro import distributions as dist
from scipy.interpolate import CubicSpline

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.ppl.recognition.refusal import refusal
from bayes_sparse.ppl.tracing import Evaluation, Point, Site, TracedModel, unwrap
from bayes_sparse.structure.coding import POSITIONS

# The power of each family's value that is a Gamma-distributed rate.
_RATE_POWERS = {dist.Gamma: 1, dist.Exponential: 1, dist.InverseGamma: -1}
_NOT_CODING = (
    "is not Normal around Gamma–Laplace codes times a dictionary, which is all that variational EM "
    "solves"
)


def family_of(site: Site) -> type:
    is_masked = isinstance(site.family, dist.MaskedDistribution)
    return type(unwrap(site.family.base_dist) if is_masked else site.family)


class Sites(NamedTuple):
    """The names of the sites. `dictionary` is None if the dictionaries are given."""

    observed: str
    codes: str
    rates: str
    dictionary: str | None
    hyperparameters: tuple[str, ...]

    @classmethod
    def of(cls, model: TracedModel) -> "Sites":
        observed, *others = model.observed
        arrays = {n: type(site.family) for n, site in model.latent.items() if site.value.size > 1}
        codes, rates, dictionary = (
            next((name for name, family in arrays.items() if family in families), None)
            for families in ([dist.Laplace], _RATE_POWERS, [dist.Normal])
        )
        if not (codes and rates) or family_of(model.observed[observed]) is not dist.Normal:
            raise refusal(observed, _NOT_CODING, "Use method='auto'.")
        others += [name for name in arrays if name not in (codes, rates, dictionary)]
        others += [name for name, site in model.latent.items() if site.is_discrete]
        if others:
            reason = "is not the signals, codes, rates, Normal dictionaries or a scale of coding"
            raise refusal(others[0], reason)
        scalars = tuple(name for name in model.latent if name not in arrays)
        return cls(observed, codes, rates, dictionary, scalars)


class Hyperprior(NamedTuple):
    """A scalar site at each of `POSITIONS`."""

    values: Array
    log_density: Array
    log_jacobian: Array

    @classmethod
    def of(cls, prior: dist.Distribution) -> "Hyperprior":
        transform = dist.biject_to(prior.support)
        values = transform(POSITIONS)
        parts = values, prior.log_prob(values), transform.log_abs_det_jacobian(POSITIONS, values)
        return cls(*(np.broadcast_to(np.ravel(part), POSITIONS.shape) for part in parts))

    def value_at(self, position: Array) -> Array:
        return CubicSpline(POSITIONS, self.values)(position)

    def position_of(self, value: Array) -> Array:
        order = self.values.argsort(kind="stable")
        return np.interp(value, self.values[order], POSITIONS[order])


@dataclass(frozen=True)
class Probe:
    """The function, supposing that signals and codes are laid out in this way."""

    model: TracedModel
    sites: Sites
    signals_are_columns: bool
    codes_are_columns: bool

    @property
    def has_matching_shapes(self) -> bool:
        codes = self.model.start[self.sites.codes]
        return len(self.offset) == len(self.codes_as_rows(codes[None])[0])

    @cached_property
    def hyperpriors(self) -> list[Hyperprior]:
        names = self.sites.hyperparameters
        trace = self.model.trace(self.model.start) if names else {}
        return [Hyperprior.of(unwrap(trace[name]["fn"])) for name in names]

    @cached_property
    def origin(self) -> Point:
        """Codes of 0 and rates of 1. The entries of an open dictionary are 1, 2, 3 and so on."""
        start, sites = self.model.start, self.sites
        origin = {name: np.ones(value.shape) for name, value in start.items()}
        origin[sites.codes] *= 0
        for name, hyperprior in zip(sites.hyperparameters, self.hyperpriors, strict=True):
            origin[name] *= hyperprior.values[len(POSITIONS) // 2]
        return origin | (self._numbered(sites.dictionary) if sites.dictionary else {})

    @cached_property
    def at_origin(self) -> Evaluation:
        return self.model.evaluate(self.origin)

    @cached_property
    def offset(self) -> Array:
        return self.as_rows(self.at_origin.parameters[self.sites.observed]["loc"])

    @cached_property
    def is_observed(self) -> Array:
        is_masked = isinstance(
            self.model.observed[self.sites.observed].family, dist.MaskedDistribution
        )
        return (self.as_rows(self.at_origin.log_density[self.sites.observed]) != 0) | (
            not is_masked
        )

    @property
    def power(self) -> int:
        return _RATE_POWERS[type(self.model.latent[self.sites.rates].family)]

    @cached_property
    def is_centred(self) -> bool:
        """Whether the rates set the codes' scale. Otherwise they divide standard codes."""
        return bool(np.any(np.abs(self._scale_divisors - 1) > 1e-9))

    @cached_property
    def dictionary_of(self) -> Array:
        return _alike(self._mean(self._uneven_codes))

    @cached_property
    def base_atoms(self) -> Array:
        """The dictionaries, with the site of an open one at 0."""
        name = self.sites.dictionary
        return self._atoms(self.dictionary_of, {name: 0 * self.origin[name]} if name else {})

    @cached_property
    def atom_layout(self) -> tuple[Array, Array]:
        """For each entry of open dictionaries, its place in their site, and the factor on it."""
        name = str(self.sites.dictionary)
        gain = self._atoms(self.dictionary_of, {name: np.ones_like(self.origin[name])})
        gain -= self.base_atoms
        numbers = (self._atoms(self.dictionary_of, {}) - self.base_atoms) / gain
        index = self._places(name, numbers)
        if len(index) > len(gain):
            raise refusal(name, "has a dictionary that no signal uses", "Leave that one out.")
        return index, gain

    @cached_property
    def rate_layout(self) -> tuple[Array, Array]:
        """Each signal's class, and for each class and atom the place of its rate in their site."""
        numbers, groups = self._scale_divisors, np.arange(len(self.offset))
        if not self.is_centred:
            numbered = self._numbered(self.sites.rates, self.power)
            groups = _alike(self._mean(self._uneven_codes, numbered))
            plain, divided = self._atoms(groups, {}), self._atoms(groups, numbered)
            numbers = np.linalg.norm(plain, axis=2) / np.linalg.norm(divided, axis=2)
        distinct, classes = np.unique(numbers.round(), axis=0, return_inverse=True)
        return classes.ravel()[groups], self._places(self.sites.rates, distinct)

    def parameter(self, evaluation: Evaluation, site: str, name: str) -> Array:
        values = np.asarray(evaluation.parameters[site].get(name, 1.0), float)
        return np.broadcast_to(values, evaluation.log_density[site].shape)

    def gamma(self, evaluation: Evaluation) -> tuple[Array, Array]:
        """The shape and rate of each rate's prior, flat."""
        alpha, beta = (
            self.parameter(evaluation, self.sites.rates, k) for k in ("concentration", "rate")
        )
        return alpha.ravel(), beta.ravel()

    def noise(self, evaluation: Evaluation) -> Array:
        return self.as_rows(self.parameter(evaluation, self.sites.observed, "scale"))

    def code_scale(self, evaluation: Evaluation) -> float:
        """The Laplace scale, where every rate is 1."""
        return float(self.parameter(evaluation, self.sites.codes, "scale").flat[0])

    def log_factors(self, hyperparameters: Point) -> Array:
        """How these values scale the noise, alpha, beta, the Laplace scale and the dictionary."""
        moved = {name: v.reshape(self.origin[name].shape) for name, v in hyperparameters.items()}
        logs = np.log(self._scales(moved) / self._first_scales)
        return np.where(np.abs(logs) < 1e-12, 0.0, logs)

    def as_rows(self, values: Array) -> Array:
        shape = self.model.observed[self.sites.observed].value.shape
        values = np.broadcast_to(values, shape).reshape(-1, shape[-1] if shape else 1)
        return values.T if self.signals_are_columns else values

    def codes_as_rows(self, draws: Array) -> Array:
        """(draws, signals, atoms), from draws of the codes' site."""
        draws = draws.reshape(len(draws), -1, draws.shape[-1])
        return draws.mT if self.codes_are_columns else draws

    def as_codes(self, rows: Array) -> Array:
        shape = self.origin[self.sites.codes].shape
        return (rows.T if self.codes_are_columns else rows).reshape(shape)

    @cached_property
    def _first_scales(self) -> Array:
        return self._scales({})

    def _scales(self, moved: Point) -> Array:
        at = self.model.evaluate(
            self.origin | moved | {self.sites.codes: self.as_codes(self._uneven_codes)}
        )
        mean = self.as_rows(at.parameters[self.sites.observed]["loc"]) - self.offset
        alpha, beta = self.gamma(at)
        length = np.linalg.norm(mean) + 1e-300
        return np.array([self.noise(at).flat[0], alpha[0], beta[0], self.code_scale(at), length])

    @cached_property
    def _uneven_codes(self) -> Array:
        """The same for every signal, and unlikely to cancel."""
        n_signals, n_atoms = self.codes_as_rows(self.origin[self.sites.codes][None]).shape[1:]
        return np.tile(2 + np.sin(1.0 + np.arange(n_atoms)), (n_signals, 1))

    @cached_property
    def _scale_divisors(self) -> Array:
        """By how much each code's scale falls when the rates are 1, 2, 3 and so on."""
        numbered = self.model.evaluate(self.origin | self._numbered(self.sites.rates, self.power))
        before, after = (
            self.parameter(e, self.sites.codes, "scale") for e in (self.at_origin, numbered)
        )
        return self.codes_as_rows((before / after)[None])[0]

    def _numbered(self, site: str, power: int = 1) -> Point:
        like = self.model.start[site]
        return {site: np.arange(1.0, like.size + 1).reshape(like.shape) ** power}

    def _places(self, site: str, numbers: Array) -> Array:
        """Flat positions from the numbers that were read, followed by those that nothing uses."""
        index, size = np.nan_to_num(numbers, posinf=0).round() - 1, self.origin[site].size
        unused = np.setdiff1d(np.arange(size), index)
        if index.size + len(unused) != size or len(unused) % index[0].size:
            raise refusal(site, "does not have one entry of its own for each atom in each class")
        if not np.isin(index, np.arange(size)).all():
            raise refusal(site, "does not enter the model as Gamma–Laplace coding has it")
        return np.concatenate([index, unused.reshape(-1, *index.shape[1:])]).astype(np.intp)

    def _mean(self, codes: Array, moved: Point | None = None) -> Array:
        at = self.model.evaluate(
            self.origin | (moved or {}) | {self.sites.codes: self.as_codes(codes)}
        )
        return self.as_rows(at.parameters[self.sites.observed]["loc"]) - self.offset

    def _atoms(self, groups: Array, moved: Point) -> Array:
        """Each group's atoms. Its signals read a different one each, in the same evaluation."""
        n_atoms, sizes = self._uneven_codes.shape[1], np.bincount(groups)
        at_once = min(sizes.min(), n_atoms)
        starts = np.cumsum(sizes) - sizes
        readers = groups.argsort(kind="stable")[starts[:, None] + np.arange(at_once)]
        parts = []
        for first in range(0, n_atoms, at_once):
            codes = np.zeros_like(self._uneven_codes)
            codes[readers] = np.eye(at_once, n_atoms, first)
            parts.append(self._mean(codes, moved)[readers])
        return np.concatenate(parts, axis=1)[:, :n_atoms]


def _alike(rows: Array) -> Array:
    """A number for each row, from 0, that rows share if they are equal but for rounding."""
    keys = rows @ (2 + np.cos(np.arange(rows.shape[1]) ** 2))
    order, groups = keys.argsort(), np.empty(len(keys), np.intp)
    groups[order] = np.cumsum(np.diff(keys[order], prepend=keys.min()) > 1e-11 * np.abs(rows).max())
    return groups
