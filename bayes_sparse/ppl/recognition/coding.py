"""A user's function as Gamma–Laplace coding: signals that share a dictionary and its rates."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpyro import distributions as dist

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.ppl.recognition.roles import Roles, Term, refusal
from bayes_sparse.ppl.recognition.terms import TermPrior, rate_power, term_weights
from bayes_sparse.ppl.recognition.verification import (
    WEIGHT_SIZES,
    mismatch,
    random_point,
    verify_priors,
)
from bayes_sparse.ppl.tracing import Point, TracedModel


def looks_like_coding(model: TracedModel, roles: Roles) -> bool:
    term = roles.terms[0]
    return (
        len(roles.terms) == 1
        and term.rate is not None
        and roles.origin[term.site].ndim <= 2
        and type(model.observed[roles.observed].family) is dist.Normal
        and roles.parameter == "loc"
    )


@dataclass(frozen=True)
class RecognisedCoding:
    """signals ~ Normal(codes @ dictionary, noise_scale), with the hyperparameters in `origin`.

    Here signals and atoms are rows. The user's codes may be the transpose, and so may the signals.
    """

    model: TracedModel
    roles: Roles
    origin: Point
    signals_are_columns: bool

    @property
    def term(self) -> Term:
        return self.roles.terms[0]

    @cached_property
    def prior(self) -> TermPrior:
        return TermPrior(self.model, self.term, self.origin, self.model.evaluate(self.origin))

    @cached_property
    def _codes_are_columns(self) -> bool:
        rates = self.origin[str(self.term.rate)]
        return rates.ndim == 2 and rates.shape[1] == 1

    @cached_property
    def signals(self) -> Array:
        return self._as_rows(self.model.observed[self.roles.observed].value) - self._offset

    @property
    def has_matching_shapes(self) -> bool:
        n_atoms = self.origin[str(self.term.rate)].size
        return len(self.signals) * n_atoms == self.origin[self.term.site].size

    @cached_property
    def noise_scale(self) -> float:
        return float(self.prior.evaluation.parameters[self.roles.observed]["scale"].flat[0])

    @cached_property
    def code_scale(self) -> float:
        """The Laplace scale at a rate of 1. The engine's codes are the user's divided by it."""
        return float(np.ravel(self.prior.scale)[0])

    @cached_property
    def dictionary(self) -> Array:
        """Found by giving each signal a different atom, as many at a time as there are signals."""
        n_signals, n_atoms = len(self.signals), self.origin[str(self.term.rate)].size
        atoms = []
        for first in range(0, n_atoms, n_signals):
            codes = self._as_site(self.code_scale * np.eye(n_signals, n_atoms, first)[None])[0]
            evaluation = self.model.evaluate(self.origin | {self.term.site: codes})
            atoms.append(self._as_rows(evaluation.parameters[self.roles.observed]["loc"]))
        return np.vstack(np.array(atoms) - self._offset)[:n_atoms]

    def codes(self, draws: Point) -> Array:
        """The engine's codes in each draw: (draws, signals, atoms)."""
        codes = term_weights(self.model, self.term, draws) / self.code_scale
        if self._codes_are_columns:
            return codes.reshape(len(codes), len(self.dictionary), -1).swapaxes(1, 2)
        return codes.reshape(len(codes), -1, len(self.dictionary))

    def rates(self, draws: Point) -> Array:
        """The engine's rates in each draw: (draws, atoms)."""
        name = str(self.term.rate)
        return draws[name].reshape(len(draws[name]), -1) ** rate_power(self.model, name)

    def site_values(self, codes: Array, rates: Array) -> Point:
        """The inverse of `codes` and `rates`, with the hyperparameters repeated."""
        name, n = str(self.term.rate), len(codes)
        values = self.code_scale * (codes if self.term.centred else codes * rates[:, None])
        return {
            key: np.repeat(self.origin[key][None], n, 0) for key in self.roles.hyperparameters
        } | {
            name: (rates ** rate_power(self.model, name)).reshape(n, *self.origin[name].shape),
            self.term.site: self._as_site(values),
        }

    def verify_at_random(self) -> None:
        rng = np.random.default_rng(0)
        fixed = {name: self.origin[name] for name in self.roles.hyperparameters}
        for size in (*WEIGHT_SIZES, 1e4):
            self.verify(random_point(self.model, self.roles, [np.array(size)], rng) | fixed)

    def verify(self, point: Point) -> None:
        if np.ndim(self.prior.scale):
            raise refusal(self.term.site, "has Laplace scales that differ by more than their rates")
        codes = self.codes({name: value[None] for name, value in point.items()})[0]
        actual = self.model.evaluate(point).log_density
        expected = {
            name: self.prior.evaluation.log_density[name].ravel()
            for name in self.roles.hyperparameters
        }
        verify_priors(self.model, expected | self.prior.log_densities(point), actual)
        error = (self.signals - codes @ self.dictionary) / self.noise_scale
        rebuilt = -0.5 * error**2 - np.log(np.sqrt(2 * np.pi) * self.noise_scale)
        if problem := mismatch(self._as_rows(actual[self.roles.observed]), rebuilt):
            reason = "is not the codes times one dictionary, plus noise of one scale"
            raise refusal(self.roles.observed, f"{reason}: {problem}")

    @cached_property
    def _offset(self) -> Array:
        return self._as_rows(self.prior.evaluation.parameters[self.roles.observed]["loc"])

    def _as_rows(self, values: Array) -> Array:
        shape = self.prior.evaluation.log_density[self.roles.observed].shape
        values = np.broadcast_to(values, shape).reshape(-1, shape[-1] if shape else 1)
        return values.T if self.signals_are_columns else values

    def _as_site(self, codes: Array) -> Array:
        codes = codes.swapaxes(1, 2) if self._codes_are_columns else codes
        return codes.reshape(len(codes), *self.origin[self.term.site].shape)
