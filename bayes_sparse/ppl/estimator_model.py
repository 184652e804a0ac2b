"""An estimator's whole model as a NumPyro function, which is also what `validate` samples."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions as dist
from numpyro import handlers

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse.models.declaration import as_dense
from bayes_sparse.models.formula import log
from bayes_sparse.models.likelihoods.base import Likelihood
from bayes_sparse.models.likelihoods.cox import Cox
from bayes_sparse.models.likelihoods.risk_sets import RiskSets
from bayes_sparse.models.priors.base import Prior
from bayes_sparse.models.survival import log_partial_likelihood
from bayes_sparse.ppl.density_sites import ByDensity, hyperparameter_sites, in_jax, site_names
from bayes_sparse.ppl.tracing import Traced
from bayes_sparse.results.naming import Naming
from bayes_sparse.structure.hyperparameters import Hyperparameters, with_parameters
from bayes_sparse.structure.model import Model, Role

_LEAST_WEIGHT = 1e-30  # Stands for a row's weight of 0, which NumPyro refuses.


class Observed(NamedTuple):
    """Some rows, as the model reads them."""

    design: Matrix  # All of the schema's columns, in the user's units.
    y: Array | None  # A class is given by its position.
    weight: Array
    offset: Array
    risk_sets: RiskSets | None = None
    kinship: Array | None = None


@dataclass(frozen=True, eq=False, repr=False)
class EstimatorModel:
    """Call it as `function(X, y=None, ...)`, with whatever else `fit` takes by row.

    Each hyperparameter is a site under its own name. `included` has an indicator for each feature,
    curve or pair that may be left out, and `slab` has each weight over the spread of its prior.
    `always_in` and `background` are the same for the weights that are not selected, such as the
    intercept, and for a background or kinship. From those follow `standardised_w`, which leaves out
    the background, and in the units of X, `w` and `intercept`. The data are `y`.
    """

    naming: Naming
    model: Model
    hyperparameters: Hyperparameters
    start: Array
    read: Callable[..., Observed]
    priors: Mapping[str, dist.Distribution] = field(default_factory=dict)

    def __post_init__(self) -> None:
        known = [*site_names(self.model, self.hyperparameters), "slab"]
        known += ["included"] * self.model.prior.has_spike
        for name, prior in self.priors.items():
            if name not in known:
                raise ValueError(f"priors has {name!r}, but it can name only {', '.join(known)}.")
            if not isinstance(prior, dist.Distribution):
                raise ValueError(f"priors[{name!r}] must be a NumPyro distribution, not {prior!r}.")

    def __repr__(self) -> str:
        sites = ", ".join(site_names(self.model, self.hyperparameters)) or "no hyperparameters"
        return f"<NumPyro function(X, y=None, ...) of {self.model.size} weights and {sites}>"

    def __call__(self, X: Any, y: Any = None, **by_row: Any) -> None:
        rows, layout = self.read(X, y, **by_row), self.naming.layout
        known = hyperparameter_sites(self.model, self.hyperparameters, self.start, self.priors)
        model = with_parameters(self.model, lambda parameter: in_jax(parameter, known))

        weights = self._indicators(model) * self._slabs(model)
        weights = numpyro.deterministic("standardised_w", weights)
        weights = weights.reshape(-1, n_scores := model.likelihood.n_scores)
        has_background = self.model.has_background
        if has_background and rows.kinship is None:
            count = model.terms[0].size // n_scores
            weights = weights.at[:count].add(model.background * _background(count, n_scores))
        self._declare_in_units(weights)

        design = (as_dense(rows.design)[:, layout.columns] - layout.centre) / layout.scale
        z = jnp.asarray(design) @ weights[: len(layout.columns)]
        z += weights[-1] if layout.intercept else 0
        z += self.naming.response.centre + rows.offset[:, None]
        if has_background and rows.kinship is not None:
            z += model.background * (kinship_root(rows.kinship) @ _background(len(z), n_scores))
        _observe(model.likelihood, z if z.shape[1] > 1 else z[:, 0], rows)

    def _indicators(self, model: Model) -> Traced:
        """1 for each weight that is in. The site is in the order of X, which the design is not."""
        starts, n_scores = model.feature_starts(), model.likelihood.n_scores
        has_spike = _by_weight(model, [term.prior.has_spike for term in model.terms])
        switched = np.flatnonzero(has_spike[starts[:-1]])
        if not len(switched):
            return 1.0
        switched = switched[np.argsort(self.naming.layout.columns[starts[switched] // n_scores])]
        chance = jnp.concatenate([jnp.full(x.size, x.prior.inclusion) for x in model.terms])
        prior = self.priors.get("included", dist.Bernoulli(chance[starts[switched]]))
        included = numpyro.sample("included", prior.expand([len(switched)]))
        place = np.full(len(starts) - 1, len(switched))  # After the indicators comes a 1.
        place[switched] = np.arange(len(switched))
        return jnp.append(included, 1)[np.repeat(place, np.diff(starts))]

    def _slabs(self, model: Model) -> Traced:
        """The weights if all were in, each as its prior's spread times a standard draw."""
        is_shaped = [x.role in (Role.SPARSE, Role.OWN_SCALE, Role.PAIRS) for x in model.terms]
        is_slab, draws = _by_weight(model, is_shaped), []
        if count := int(is_slab.sum()):
            draws.append(self._standard_slab(model.prior, count))
        if rest := model.size - count:
            draws.append(numpyro.sample("always_in", dist.Normal().expand([rest])))
        place = np.argsort(np.argsort(~is_slab, kind="stable"))
        spreads = [jnp.full(x.size, x.prior.slab_variance() ** 0.5) for x in model.terms]
        return jnp.concatenate(spreads) * jnp.concatenate(draws)[place]

    def _standard_slab(self, prior: Prior, count: int) -> Traced:
        """A term with a scale of its own stretches this prior, so one shape serves them all."""
        if "slab" in self.priors or prior.has_normal_slab:
            return numpyro.sample("slab", self.priors.get("slab", dist.Normal()).expand([count]))
        spread = prior.slab_variance() ** 0.5
        if type(prior).given_local is Prior.given_local:
            shape = ByDensity(lambda x: prior.log_slab(spread * x) + log(spread))
            return numpyro.sample("slab", shape.expand([count]))
        given_local: Any = prior.given_local
        local = numpyro.sample("local", ByDensity(lambda x: given_local(x)[0]).expand([count]))
        normal = numpyro.sample("slab", dist.Normal().expand([count]))
        return normal * given_local(local)[1] / spread

    def _declare_in_units(self, weights: Traced) -> None:
        """From the design's weights, (columns, scores). Several scores come first in a site."""
        naming, layout = self.naming, self.naming.layout
        scaled = weights[: len(layout.columns)] / layout.scale[:, None]
        padded = jnp.concatenate([scaled, jnp.zeros_like(weights[:1])])
        sites = {name: padded[naming.places[columns]].T for name, columns in naming.sites.items()}
        if layout.intercept:
            sites["intercept"] = naming.response.centre + weights[-1] - layout.centre @ scaled
        for name, value in sites.items():
            numpyro.deterministic(name, value if len(value) > 1 else value[0])


def kinship_root(kinship: Array) -> Array:
    """A matrix whose product with its transpose is the kinship."""
    if kinship.shape[0] != kinship.shape[1]:
        raise ValueError(f"kinship has shape {kinship.shape}. Give it among the rows of X.")
    values, vectors = np.linalg.eigh(kinship)
    return vectors * np.sqrt(np.maximum(values, 0))


def _background(count: int, n_scores: int) -> Traced:
    return numpyro.sample("background", dist.Normal().expand([count * n_scores])).reshape(count, -1)


def _by_weight(model: Model, by_term: list[bool]) -> Array:
    return np.repeat(by_term, [term.size for term in model.terms])


def _observe(likelihood: Likelihood, z: Traced, rows: Observed) -> None:
    if rows.risk_sets:
        numpyro.factor("y", log_partial_likelihood(z, rows.risk_sets, rows.weight))
    elif isinstance(likelihood, Cox):  # The baseline is integrated out, so no time can be drawn.
        numpyro.deterministic("log_relative_hazard", z)
    else:
        weight = np.maximum(rows.weight, _LEAST_WEIGHT)
        with handlers.scale(scale=weight) if np.any(weight != 1) else nullcontext():
            likelihood.observe(z, rows.y)
