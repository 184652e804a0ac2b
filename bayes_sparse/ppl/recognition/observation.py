"""The likelihood of the observed site, as a function of the linear predictor."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from numpyro import distributions as dist

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse.models.likelihoods.base import BinaryLikelihood, Likelihood
from bayes_sparse.models.likelihoods.gaussian_noise import GaussianNoise
from bayes_sparse.models.likelihoods.logistic import Logistic
from bayes_sparse.models.likelihoods.probit import Probit
from bayes_sparse.models.likelihoods.tabulated import TabulatedLikelihood
from bayes_sparse.models.priors.table import in_chunks, tabulate
from bayes_sparse.ppl.recognition.links import Link
from bayes_sparse.ppl.recognition.roles import BERNOULLI, refusal
from bayes_sparse.ppl.staging import Staged
from bayes_sparse.ppl.tracing import Site

_BINARY = {"identity": Logistic(), "logit": Logistic(), "probit": Probit()}


class Rows(NamedTuple):
    """What an engine needs. Each row's predictor must first be divided by `unit`."""

    likelihood: Likelihood
    y: Array
    unit: Array | float


@dataclass(frozen=True)
class Observation:
    """`site`, whose `parameter` is `link` of the predictor. The other `parameters` are fixed.

    Predictors and log densities are flat, with one entry for each entry of `shape`.
    """

    site: Site
    parameter: str
    link: Link
    parameters: dict[str, Array]
    shape: tuple[int, ...]

    def flat(self, values: Array) -> Array:
        return np.broadcast_to(np.asarray(values, dtype=float), self.shape).ravel()

    @cached_property
    def offset(self) -> Array:
        """The predictor where the parameters were read, which is with every weight at 0."""
        with np.errstate(all="ignore"):
            return self.link.inverse(self.flat(self.parameters[self.parameter]))

    @property
    def is_binary(self) -> bool:
        return bool(self.site.declaration) or type(self.site.family) in BERNOULLI

    @cached_property
    def closed_form(self) -> Rows | None:
        y, family = self.flat(self.site.value), type(self.site.family)
        if self.site.declaration:
            noise = float(self.parameters["label_noise"])
            return Rows(
                replace(self.site.declaration.likelihood, label_noise=noise), 2 * y - 1, 1.0
            )
        if family in BERNOULLI and self.link.name in _BINARY:
            return Rows(_BINARY[self.link.name], 2 * y - 1, 1.0)
        if family is dist.Normal and self.parameter == "loc":
            scale = self.flat(self.parameters["scale"])
            unit = scale / scale[0]
            return Rows(GaussianNoise(scale[0]), y / unit, unit)
        return None

    @cached_property
    def rows(self) -> Rows:
        if self.closed_form:
            return self.closed_form
        count = len(self.offset)
        try:
            tables = tabulate(in_chunks(self._rebuilt_log_density), count)
        except UnsupportedModel as error:
            raise refusal(self.site.name, str(error)) from None
        return Rows(TabulatedLikelihood(tables), np.arange(count, dtype=float), 1.0)

    def log_density(self, z: Array) -> Array:
        """The log likelihood that an engine would use, for predictors of shape (any, rows)."""
        if self.closed_form is None:
            return in_chunks(self._rebuilt_log_density)(z)
        likelihood, y, unit = self.closed_form
        if isinstance(likelihood, Logistic):
            likelihood = replace(likelihood, bound=False)
        return likelihood.moments(y, z / unit, 0.0)[0] - np.log(unit)

    def probability(self, z: Array) -> Array:
        """P(y = 1) for a binary site. It is smooth, so a table of it is enough."""
        grid = np.sinh(np.linspace(-4, 4, 2001))
        likelihood = self.closed_form.likelihood if self.closed_form else None
        if isinstance(likelihood, BinaryLikelihood):
            return np.interp(z, grid, 0.5 + 0.5 * np.tanh(likelihood.log_odds(grid, 0.0) / 2))
        return np.interp(z, grid, self.link.forward(grid))

    @cached_property
    def _rebuilt(self) -> Staged:
        """The user's own distribution class, called with a parameter of our choosing."""

        def log_density(z: Any) -> Any:
            parameters = self.parameters | {
                self.parameter: self.link.forward(z.reshape(self.shape))
            }
            return type(self.site.family)(**parameters).log_prob(self.site.value).ravel()

        try:
            return Staged(log_density, self.offset)
        except (TypeError, ValueError, AttributeError) as error:
            family = type(self.site.family).__name__
            reason = f"is {family}, which cannot be rebuilt from its parameters ({error})"
            raise refusal(self.site.name, reason) from error

    def _rebuilt_log_density(self, z: Array) -> Array:
        return self._rebuilt.run(_mapped, z)


def _mapped(function: Callable[..., Any], z: Array) -> Any:
    return jax.vmap(function)(z)
