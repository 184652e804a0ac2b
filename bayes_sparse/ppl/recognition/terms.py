"""The prior of one site of weights, at fixed hyperparameters."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np
from numpyro import distributions as dist
from scipy.special import expit, gammaln

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse.models.priors.base import Prior
from bayes_sparse.models.priors.bernoulli_gaussian import BernoulliGaussian
from bayes_sparse.models.priors.bernoulli_laplace import BernoulliLaplace
from bayes_sparse.models.priors.gamma_laplace import GammaLaplace
from bayes_sparse.models.priors.gaussian import Gaussian
from bayes_sparse.models.priors.laplace import Laplace
from bayes_sparse.models.priors.table import in_chunks, tabulate
from bayes_sparse.models.priors.tabulated import TabulatedPrior
from bayes_sparse.ppl.recognition.roles import RATE_POWERS, Term, bounds, refusal
from bayes_sparse.ppl.tracing import Evaluation, Point, TracedModel


@dataclass(frozen=True)
class TermPrior:
    """`term` where the model, at `origin`, evaluates to `evaluation`.

    An engine solves for the weights less `shift`, so that Gaussian and Laplace priors are centred.
    Arrays are flat, with one entry for each weight, or are single numbers.
    """

    model: TracedModel
    term: Term
    origin: Point
    evaluation: Evaluation

    @property
    def shape(self) -> tuple[int, ...]:
        return self.origin[self.term.site].shape

    @cached_property
    def closed_form(self) -> type | None:
        """Normal or Laplace, if the prior has a closed form."""
        family = type(self.model.latent[self.term.site].family)
        if family not in (dist.Normal, dist.Laplace):
            return None
        is_mixed = self.term.indicator or self.term.rate
        if is_mixed and np.any(self._read(self.term.site, "loc")):
            if self.term.rate:
                raise refusal(self.term.site, "has a Gamma–Laplace prior that is not centred on 0")
            return None
        return family

    @cached_property
    def shift(self) -> Array | float:
        return self._read(self.term.site, "loc") if self.closed_form else 0.0

    @cached_property
    def scale(self) -> Array:
        """The scale of the Normal or Laplace. With rates, it is the scale at a rate of 1."""
        return self._read(self.term.site, "scale")

    @cached_property
    def sparsity(self) -> Array | float:
        if (name := self.term.indicator) is None:
            return 1.0
        if "logits" in self.evaluation.parameters[name]:
            return np.maximum(expit(self._read(name, "logits")), 1e-300)
        return np.maximum(self._read(name, "probs"), 1e-300)

    @cached_property
    def gamma(self) -> tuple[Array | float, Array]:
        """The shape and rate of the rates' Gamma distribution."""
        name = str(self.term.rate)
        has_shape = "concentration" in self.evaluation.parameters[name]
        return self._read(name, "concentration") if has_shape else 1.0, self._read(name, "rate")

    @cached_property
    def prior(self) -> Prior:
        if self.closed_form is None:
            return TabulatedPrior(self._tables(), self.sparsity)
        if self.term.rate:
            return GammaLaplace(self.gamma[0], self.gamma[1] * self.scale)
        if self.closed_form is dist.Normal:
            gated = BernoulliGaussian(self.sparsity, self.scale)
            return gated if self.term.indicator else Gaussian(self.scale)
        rate = 1 / self.scale
        return BernoulliLaplace(self.sparsity, rate) if self.term.indicator else Laplace(rate)

    def log_densities(self, point: Point) -> dict[str, Array]:
        """What the log density of each of the term's sites should be at `point`, flattened."""
        site, indicator, rate = self.term.site, self.term.indicator, self.term.rate
        value, expected = point[site].ravel(), {}
        if indicator:
            is_on = point[indicator].ravel() == 1
            with np.errstate(divide="ignore"):
                expected[indicator] = np.log(np.where(is_on, self.sparsity, 1 - self.sparsity))
        if self.closed_form is None:  # The table is read with every other site at the origin.
            alone = self.model.evaluate(self.origin | {site: point[site]})
            return expected | {site: alone.log_density[site].ravel()}
        scale = self.scale
        if rate:
            (alpha, beta), rates = self.gamma, point[rate].ravel() ** rate_power(self.model, rate)
            log_gamma = alpha * np.log(beta * rates) - beta * rates - gammaln(alpha)
            expected[rate] = log_gamma - np.log(point[rate].ravel())
            if self.term.centred:
                shared = np.broadcast_to(rates.reshape(point[rate].shape), self.shape)
                scale = scale / shared.ravel()
        distance = np.abs(value - self.shift) / scale
        if self.closed_form is dist.Normal:
            return expected | {site: -0.5 * distance**2 - np.log(np.sqrt(2 * np.pi) * scale)}
        return expected | {site: -distance - np.log(2 * scale)}

    def site_values(self, slab: Array, included: Array, rng: np.random.Generator) -> Point:
        """The term's sites, given an engine's draws of shape (draws, weights)."""
        flat = {self.term.site: slab + self.shift}
        if self.term.indicator:
            flat[self.term.indicator] = included.astype(int)
        if self.term.rate:
            alpha, beta = self.gamma
            rates = rng.gamma(alpha + 1, 1 / (beta + np.abs(slab) / self.scale))
            flat[self.term.rate] = rates ** rate_power(self.model, self.term.rate)
            if not self.term.centred:
                flat[self.term.site] = slab * rates
        return {name: v.reshape(len(v), *self.origin[name].shape) for name, v in flat.items()}

    def _read(self, site: str, parameter: str) -> Array:
        value = np.asarray(self.evaluation.parameters[site][parameter], dtype=float)
        if np.all(value == value.flat[0]):
            return value.flat[0]
        return np.broadcast_to(value, self.origin[site].shape).ravel()

    def _tables(self) -> Array:
        name, size = self.term.site, int(np.prod(self.shape))

        @in_chunks
        def log_density(values: Array) -> Array:
            grid = np.broadcast_to(values, (len(values), size)).reshape(-1, *self.shape)
            densities = self.model.staged.run(_along_site, self.origin, grid, site=name)
            return densities.reshape(len(values), size)[:, : values.shape[1]]

        low, high = (end.ravel() for end in bounds(self.model.latent[name]))
        trial = log_density(np.repeat(np.sinh(np.linspace(-9, 9, 64))[:, None], size, axis=1))
        trial = np.vstack([np.nan_to_num(trial), low, high])
        count = 1 if np.all(trial == trial[:, :1]) else size
        try:
            return tabulate(log_density, count, low[:count], high[:count])
        except UnsupportedModel as error:
            raise refusal(name, str(error)) from None


def rate_power(model: TracedModel, site: str) -> int:
    return RATE_POWERS[type(model.latent[site].family)]


def term_weights(model: TracedModel, term: Term, draws: Point) -> Array:
    """The values that multiply the term's columns, with shape (draws, weights)."""
    values = draws[term.site]
    if term.indicator:
        values = values * draws[term.indicator].reshape(values.shape)
    if term.rate and not term.centred:
        rates = draws[term.rate] ** rate_power(model, term.rate)
        missing_axes = tuple(range(1, 1 + values.ndim - rates.ndim))
        values = values / np.expand_dims(rates, missing_axes)
    return values.reshape(len(values), -1)


def _along_site(function: Callable[..., Any], origin: Point, grid: Array, site: str) -> Any:
    return jax.vmap(lambda value: function(origin | {site: value})[0].log_density[site])(grid)
