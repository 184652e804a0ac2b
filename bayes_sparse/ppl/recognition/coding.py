"""A user's function as Gamma–Laplace coding: the way between its sites and the engines' draws."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import gammaln

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.ppl.recognition.refusal import refusal
from bayes_sparse.ppl.tracing import TOLERANCE, Point, TracedModel
from bayes_sparse.structure.coding import POSITIONS, CodingStructure

NOT_LINEAR = "is not the codes times a dictionary, plus Normal noise"
_CODE_SIZES = (0.05, 0.5, 5.0, 100.0, 1e4)  # Only the largest would show a clip.


class CodingSites(NamedTuple):
    """The names of the sites. `dictionary` is None if the dictionaries are given."""

    observed: str
    codes: str
    rates: str
    dictionary: str | None
    hyperparameters: tuple[str, ...]


class ScalarSite(NamedTuple):
    """A hyperparameter at each of `POSITIONS`."""

    values: Array
    log_density: Array
    log_jacobian: Array
    log_factors: Array  # (positions, 5): on the noise, alpha, beta, the Laplace scale, the atoms

    def value_at(self, position: Array) -> Array:
        return CubicSpline(POSITIONS, self.values)(position)

    def position_of(self, value: Array) -> Array:
        order = self.values.argsort(kind="stable")
        return np.interp(value, self.values[order], POSITIONS[order])


@dataclass(frozen=True)
class RecognisedCoding:
    """The function as a structure.

    The engines' codes multiply the dictionary as it is where every position is 0, and their
    Laplace scale is one over the rate. The user's may differ from that by scalar factors.
    """

    model: TracedModel
    sites: CodingSites
    structure: CodingStructure
    scalars: dict[str, ScalarSite]
    places: dict[str, Array]  # For each array site, its flat positions in the structure's layout.
    rate_power: int  # The power of the rates' site that is Gamma-distributed.
    is_centred: bool  # Whether the rates set the codes' scale. If not, they divide standard codes.
    code_scale: float  # The Laplace scale where every rate is 1.
    base_atoms: Array  # The dictionaries, with the site of open ones at 0.
    atom_gain: Array  # What each entry of that site is multiplied by.

    def site_values(self, draws: Point) -> Point:
        """The user's sites, from an engine's flat draws."""
        sites, n = self.sites, len(draws["codes"])
        scale, gain = self._scale_and_gain(draws["position"])
        rates, codes = draws["rates"] * scale * gain, draws["codes"] / gain
        arranged = {
            sites.rates: rates**self.rate_power,
            sites.codes: codes if self.is_centred else codes * rates[:, self.structure.classes],
        }
        if sites.dictionary:
            arranged[sites.dictionary] = (draws["dictionaries"] - self.base_atoms) / self.atom_gain
        flat = {
            name: values.reshape(n, -1)[:, self.places[name].argsort(axis=None)]
            for name, values in arranged.items()
        }
        for (name, scalar), position in zip(self.scalars.items(), draws["position"].T, strict=True):
            flat[name] = scalar.value_at(position)
        return {name: flat[name].reshape(n, *at.shape) for name, at in self.model.start.items()}

    def rates(self, draws: Point) -> Array:
        """From flat draws of the user's sites: (draws, classes, atoms)."""
        return self._arranged(draws, self.sites.rates) ** self.rate_power

    def codes(self, draws: Point) -> Array:
        """Likewise, what multiplies the atoms: (draws, signals, atoms)."""
        codes = self._arranged(draws, self.sites.codes)
        if not self.is_centred:
            codes = codes / self.rates(draws)[:, self.structure.classes]
        positions = np.zeros((len(codes), len(self.scalars)))
        for k, (name, scalar) in enumerate(self.scalars.items()):
            positions[:, k] = scalar.position_of(draws[name].ravel())
        return codes * self._scale_and_gain(positions)[1]

    def reconstruction(self, draws: Point) -> Array:
        """Likewise, the signals without their noise or offset: (draws, signals, features)."""
        codes, atoms = self.codes(draws), self.structure.dictionaries[None]
        if self.sites.dictionary:
            atoms = self.base_atoms + self.atom_gain * self._arranged(draws, self.sites.dictionary)
        rebuilt = np.empty((len(codes), *self.structure.signals.shape))
        for rows in self.structure.batches:
            rebuilt[:, rows] = codes[:, rows] @ atoms[:, self.structure.dictionary_of[rows[0]]]
        return rebuilt

    def verify_at_random(self) -> None:
        rng = np.random.default_rng(0)
        for size in _CODE_SIZES:
            point = {name: rng.normal(size=at.shape) for name, at in self.model.start.items()}
            point[self.sites.codes] *= size
            point[self.sites.rates] = np.exp(point[self.sites.rates])
            point |= {name: scalar.value_at(point[name]) for name, scalar in self.scalars.items()}
            self.verify(point)

    @np.errstate(all="ignore")
    def verify(self, point: Point) -> None:
        """Hold each entry's log density to JAX's, with the scalars at the nearest positions."""
        sites, structure, point = self.sites, self.structure, dict(point)
        expected, log_factors = {}, np.zeros(5)
        for name, scalar in self.scalars.items():
            k = np.abs(POSITIONS - scalar.position_of(point[name].item())).argmin()
            point[name] = np.full(point[name].shape, scalar.values[k])
            expected[name] = scalar.log_density[k]
            log_factors += scalar.log_factors[k]
        noise, on_alpha, on_beta, on_scale, _ = np.exp(log_factors)
        draw = {name: value[None] for name, value in point.items()}
        (rates,), (codes,) = self.rates(draw), self._arranged(draw, sites.codes)

        alpha = on_alpha * structure.alpha
        scaled = on_beta * structure.beta / self.code_scale * rates
        log_gamma = alpha * np.log(scaled) - scaled - gammaln(alpha)
        expected[sites.rates] = log_gamma - self.rate_power * np.log(rates)
        scale = on_scale * self.code_scale / (rates[structure.classes] if self.is_centred else 1.0)
        expected[sites.codes] = -np.abs(codes) / scale - np.log(2 * scale)
        if sites.dictionary and structure.atom_scale is not None:
            (own,) = self._arranged(draw, sites.dictionary)
            error = own - (structure.dictionaries - self.base_atoms) / self.atom_gain
            precision = (self.atom_gain / structure.atom_scale) ** 2
            expected[sites.dictionary] = _log_normal(error, precision)
        error = structure.signals - self.reconstruction(draw)[0]
        rebuilt = _log_normal(error, structure.precision / noise**2)
        expected[sites.observed] = np.where(structure.precision > 0, rebuilt, 0.0)

        actual = self.model.by_jax(point).evaluation.log_density
        for name, density in expected.items():
            reason = "does not have the prior that Gamma–Laplace coding gives it"
            reason = NOT_LINEAR if name == sites.observed else reason
            _compare(name, reason, actual[name].ravel()[self.places.get(name, 0)], density)

    def _arranged(self, draws: Point, site: str) -> Array:
        return draws[site].reshape(len(draws[site]), -1)[:, self.places[site]]

    def _scale_and_gain(self, positions: Array) -> tuple[Array, Array]:
        """For each draw, the Laplace scale at a rate of 1, and the factor on the dictionary."""
        logs = np.zeros((len(positions), 2))
        for scalar, at in zip(self.scalars.values(), positions.T, strict=True):
            logs += CubicSpline(POSITIONS, scalar.log_factors[:, 3:])(at)
        scale, gain = np.exp(logs).T[..., None, None]
        return self.code_scale * scale, gain


def _log_normal(error: Array, precision: Array) -> Array:
    return (np.log(precision / (2 * np.pi)) - precision * error**2) / 2


def _compare(site: str, reason: str, actual: Array, expected: Array) -> None:
    actual, expected = np.ravel(actual), np.ravel(expected)
    error = np.abs(actual - expected) / (1 + np.minimum(np.abs(actual), np.abs(expected)))
    if not error[worst := np.nan_to_num(error, nan=np.inf).argmax()] <= TOLERANCE:
        raise refusal(
            site,
            f"{reason}: at a test point its log density is {actual[worst]:.6g} where that form "
            f"gives {expected[worst]:.6g}",
        )
