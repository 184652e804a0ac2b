"""A user's function as Gamma–Laplace coding.

The sites are told apart by their distributions, the numbers are read off by evaluating the function
at chosen codes, and its own log density then has the last word.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import gammaln

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse.ppl.recognition.coding_probe import Probe, Sites
from bayes_sparse.ppl.recognition.refusal import refusal
from bayes_sparse.ppl.tracing import Point, TracedModel
from bayes_sparse.structure.coding import POSITIONS, CodingStructure

_CODE_SIZES = (0.05, 0.5, 5.0, 100.0, 1e4)  # Only the largest would show a clip.
_TOLERANCE = 2e-5  # Leaves room for constants that the user computed in float32.
_TABLE_TOLERANCE = 1e-3  # Of the log of a scale, between the positions at which it was read.
_READ_EVERY = 8  # Of the positions.
_MAX_HYPERPARAMETERS = 3
_NOT_LINEAR = "is not the codes times a dictionary, plus Normal noise"


def looks_like_coding(model: TracedModel) -> bool:
    """Whether Normal observations come from Laplace codes that share Gamma rates."""
    try:
        sites = Sites.of(model)
    except UnsupportedModel:
        return False
    return model.start[sites.rates].size < model.start[sites.codes].size


def recognise_coding(model: TracedModel) -> "RecognisedCoding":
    """Raises `UnsupportedModel` unless some layout reproduces the function's log density."""
    sites, failures = Sites.of(model), []
    if len(sites.hyperparameters) > _MAX_HYPERPARAMETERS:
        raise refusal(sites.hyperparameters[-1], f"is one of over {_MAX_HYPERPARAMETERS} scalars")
    for layout in product((False, True), repeat=2):
        if not (probe := Probe(model, sites, *layout)).has_matching_shapes:
            continue
        coding = RecognisedCoding(probe)
        try:
            with np.errstate(all="ignore"):
                coding.verify_at_random()
        except UnsupportedModel as error:
            failures.append(error)
        else:
            return coding
    raise failures[0] if failures else refusal(sites.codes, "is not one code for each signal")


@dataclass(frozen=True)
class RecognisedCoding:
    """The function as a structure, and the way back from the engines' draws to its sites.

    The engines' codes multiply the dictionary as it is at the hyperparameters' origin, and their
    Laplace scale is one over the rate. The user's may differ from that by scalar factors.
    """

    probe: Probe

    @property
    def model(self) -> TracedModel:
        return self.probe.model

    @property
    def sites(self) -> Sites:
        return self.probe.sites

    @cached_property
    def structure(self) -> CodingStructure:
        probe, (classes, rate_index) = self.probe, self.probe.rate_layout
        alpha, beta = (values[rate_index] for values in probe.gamma(probe.at_origin))
        atoms, atom_scale = probe.base_atoms, None
        if self.sites.dictionary:
            index, gain = probe.atom_layout
            mean, scale = (
                probe.parameter(probe.at_origin, self.sites.dictionary, name).ravel()[index]
                for name in ("loc", "scale")
            )
            atoms, atom_scale = atoms + gain * mean, np.abs(gain) * scale
        observed = probe.as_rows(self.model.observed[self.sites.observed].value) - probe.offset
        tables = np.zeros((len(self._factors), len(POSITIONS), 4))
        for k, (noise, on_alpha, on_beta, scale, gain) in enumerate(self._factors.mT):
            log_prior = probe.hyperpriors[k].log_density + probe.hyperpriors[k].log_jacobian
            tables[k] = np.column_stack([log_prior, noise, on_alpha, on_beta + scale + gain])
        if not (np.isfinite(atoms).all() and np.isfinite(probe.offset).all()):
            raise refusal(self.sites.observed, _NOT_LINEAR)
        return CodingStructure(
            np.where(probe.is_observed, observed, 0.0),
            np.where(probe.is_observed, probe.noise(probe.at_origin) ** -2.0, 0.0),
            atoms,
            probe.dictionary_of,
            classes,
            alpha,
            beta * probe.code_scale(probe.at_origin),
            atom_scale,
            tables,
        )

    @cached_property
    def _factors(self) -> Array:
        """`Probe.log_factors` as each hyperparameter moves: (hyperparameters, positions, 5)."""
        tables = np.zeros((len(self.sites.hyperparameters), len(POSITIONS), 5))
        for k, name in enumerate(self.sites.hyperparameters):
            hyperprior = self.probe.hyperpriors[k]
            read = [self.probe.log_factors({name: v}) for v in hyperprior.values[::_READ_EVERY]]
            if not (np.isfinite(read).all() and np.isfinite(hyperprior.log_density).all()):
                raise refusal(name, "is not a positive factor on the noise, the rates or the codes")
            tables[k] = CubicSpline(POSITIONS[::_READ_EVERY], read)(POSITIONS)
        return tables

    def _scale_and_gain(self, positions: Array) -> tuple[Array, Array]:
        """For each draw, the Laplace scale at a rate of 1, and the factor on the dictionary."""
        logs = np.zeros((len(positions), 2))
        for table, at in zip(self._factors, positions.T, strict=True):
            logs += CubicSpline(POSITIONS, table[:, 3:])(at)
        scale, gain = np.exp(logs).T[..., None, None]
        return self.probe.code_scale(self.probe.at_origin) * scale, gain

    def site_values(self, draws: Point) -> Point:
        """The user's sites, from an engine's flat draws."""
        probe, sites, n = self.probe, self.sites, len(draws["codes"])
        scale, gain = self._scale_and_gain(draws["position"])
        (classes, rate_index), rates = probe.rate_layout, draws["rates"] * scale * gain
        codes = draws["codes"] / gain * (1.0 if probe.is_centred else rates[:, classes])
        flat = {
            name: hyperprior.value_at(at)
            for name, hyperprior, at in zip(
                sites.hyperparameters, probe.hyperpriors, draws["position"].T, strict=True
            )
        }
        flat[sites.rates] = rates.reshape(n, -1)[:, rate_index.argsort(axis=None)] ** probe.power
        flat[sites.codes] = codes.mT if probe.codes_are_columns else codes
        if sites.dictionary:
            index, gains = probe.atom_layout
            own = (draws["dictionaries"] - probe.base_atoms) / gains
            flat[sites.dictionary] = own.reshape(n, -1)[:, index.argsort(axis=None)]
        return {name: flat[name].reshape(n, *at.shape) for name, at in self.model.start.items()}

    def rates(self, draws: Point) -> Array:
        """From flat draws of the user's sites: (draws, classes, atoms)."""
        values = draws[self.sites.rates]
        return values.reshape(len(values), -1)[:, self.probe.rate_layout[1]] ** self.probe.power

    def codes(self, draws: Point) -> Array:
        """Likewise, what multiplies the atoms: (draws, signals, atoms)."""
        codes = self.probe.codes_as_rows(draws[self.sites.codes])
        if not self.probe.is_centred:
            codes = codes / self.rates(draws)[:, self.structure.classes]
        positions = np.zeros((len(codes), len(self._factors)))
        for k, name in enumerate(self.sites.hyperparameters):
            positions[:, k] = self.probe.hyperpriors[k].position_of(draws[name].ravel())
        return codes * self._scale_and_gain(positions)[1]

    def reconstruction(self, draws: Point) -> Array:
        """Likewise, the signals without their noise or offset: (draws, signals, features)."""
        codes, atoms = self.codes(draws), self.structure.dictionaries[None]
        if name := self.sites.dictionary:
            index, gain = self.probe.atom_layout
            atoms = self.probe.base_atoms + gain * draws[name].reshape(len(codes), -1)[:, index]
        rebuilt = np.empty((len(codes), *self.structure.signals.shape))
        for rows in self.structure.batches:
            rebuilt[:, rows] = codes[:, rows] @ atoms[:, self.structure.dictionary_of[rows[0]]]
        return rebuilt

    def verify_at_random(self) -> None:
        rng, sites = np.random.default_rng(0), self.sites
        for size in _CODE_SIZES:
            point = {name: rng.normal(size=at.shape) for name, at in self.model.start.items()}
            point |= {
                sites.codes: size * point[sites.codes],
                sites.rates: np.exp(point[sites.rates]),
            }
            for name, hyperprior in zip(sites.hyperparameters, self.probe.hyperpriors, strict=True):
                point[name] = hyperprior.value_at(point[name])
            self.verify(point)

    def verify(self, point: Point) -> None:
        """Compare each entry's log density, with the hyperparameters at the nearest positions."""
        probe, sites, structure = self.probe, self.sites, self.structure
        expected, tabulated, moved = {}, np.zeros(5), {}
        for name, prior, table in zip(
            sites.hyperparameters, probe.hyperpriors, self._factors, strict=True
        ):
            k = np.abs(POSITIONS - prior.position_of(point[name].item())).argmin()
            moved[name], expected[name] = prior.values[k], prior.log_density[k]
            tabulated += table[k]
        factors = probe.log_factors(moved) if moved else tabulated
        if not np.abs(factors - tabulated).max() <= _TABLE_TOLERANCE:
            raise refusal(sites.hyperparameters[-1], "does not act as a factor of its own")
        noise, on_alpha, on_beta, scale, _ = np.exp(factors)
        point = point | {name: v.reshape(point[name].shape) for name, v in moved.items()}
        draw = {name: value[None] for name, value in point.items()}

        (alpha, beta), value = probe.gamma(probe.at_origin), point[sites.rates].ravel()
        scaled = on_beta * beta * value**probe.power
        expected[sites.rates] = on_alpha * alpha * np.log(scaled) - scaled - np.log(value)
        expected[sites.rates] -= gammaln(on_alpha * alpha)
        scale *= probe.code_scale(probe.at_origin)
        if probe.is_centred:
            scale = probe.as_codes(scale / self.rates(draw)[0, structure.classes])
        expected[sites.codes] = -np.abs(point[sites.codes]) / scale - np.log(2 * scale)
        if site := sites.dictionary:
            mean, spread = (probe.parameter(probe.at_origin, site, key) for key in ("loc", "scale"))
            expected[site] = _log_normal(point[site] - mean, spread**-2.0)
        error = structure.signals - self.reconstruction(draw)[0]
        rebuilt = np.where(probe.is_observed, _log_normal(error, structure.precision / noise**2), 0)

        actual = self.model.evaluate(point).log_density
        for name, density in expected.items():
            reason = "does not have the prior that Gamma–Laplace coding gives it"
            _compare(name, reason, actual[name], density)
        _compare(sites.observed, _NOT_LINEAR, probe.as_rows(actual[sites.observed]), rebuilt)


@np.errstate(divide="ignore")
def _log_normal(error: Array, precision: Array) -> Array:
    return (np.log(precision / (2 * np.pi)) - precision * error**2) / 2


def _compare(site: str, reason: str, actual: Array, expected: Array) -> None:
    actual, expected = np.ravel(actual), np.ravel(expected)
    if actual.size != expected.size:
        raise refusal(site, "has a distribution whose shape is not that of its value")
    error = np.abs(actual - expected) / (1 + np.minimum(np.abs(actual), np.abs(expected)))
    if not error[worst := np.nan_to_num(error, nan=np.inf).argmax()] <= _TOLERANCE:
        raise refusal(
            site,
            f"{reason}: at a test point its log density is {actual[worst]:.6g} where that form "
            f"gives {expected[worst]:.6g}",
        )
