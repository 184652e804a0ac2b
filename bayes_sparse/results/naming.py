"""An engine's weights under the user's names and in the user's units."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.features.factors import GroupingFactor
from bayes_sparse.features.schema import CURVE, GROUP, Schema
from bayes_sparse.posterior.sample import Sample
from bayes_sparse.results.fitted import Fitted, Response
from bayes_sparse.structure.layout import Layout


@dataclass(frozen=True)
class Naming:
    schema: Schema
    layout: Layout
    response: Response

    @classmethod
    def of(cls, fitted: Fitted) -> "Naming":
        return cls(fitted.schema, fitted.layout, fitted.response)

    @cached_property
    def sites(self) -> dict[str, Array]:
        """The schema's columns that each site holds: the features', and each factor's."""
        columns = self.schema.columns
        names = map(_site, self.schema.factors)
        of_factors = dict(zip(names, columns.of_kinds(GROUP), strict=True))
        return {"w": np.flatnonzero(columns.kind != GROUP), **of_factors}

    @cached_property
    def places(self) -> Array:
        """Where each of the schema's columns is in the design, or −1 if it was left out."""
        places = np.full(len(self.schema.columns), -1)
        places[self.layout.columns] = np.arange(len(self.layout.columns))
        return places

    @cached_property
    def columns(self) -> Array:
        """The name of each of the schema's columns."""
        schema = self.schema
        names = schema.labels[schema.columns.feature]
        if schema.encoding or len(names) > schema.n_features:
            names = names.astype(str).astype(object)
        for column, level in enumerate(schema.encoding.level if schema.encoding else ()):
            names[column] += "" if level is None else f"={level}"
        for columns in schema.columns.of_kinds(CURVE):
            names[columns] += [f" (curve {k})" for k in range(len(columns))]
        for column, name, levels in zip(*schema.products, strict=True):
            names[column] = name if levels is None else f"{name}={levels}"
        for factor in schema.factors:
            names[self.sites[_site(factor)]] = list(map(str, factor.levels))
        return np.array(names.tolist())

    def labels(self) -> list[str]:
        """For each column of the design."""
        site = np.empty(len(self.columns), object)
        for name, columns in self.sites.items():
            site[columns] = name
        labels = [f"{site[j]}[{self.columns[j]}]" for j in self.layout.columns]
        return labels + ["intercept"] * self.layout.intercept

    def in_units(self, sample: Sample) -> Sample:
        """The draws, still in the design's order, with the intercept as the score where X is 0."""
        layout = self.layout
        n_scores = sample.weights.shape[1] // (len(layout.columns) + layout.intercept)
        scales = np.append(layout.scale, [1.0] * layout.intercept)
        weights = sample.weights @ sparse.diags_array(np.repeat(1 / scales, n_scores))
        if layout.intercept:
            shares = sparse.kron(np.append(-layout.centre, 1)[:, None], sparse.eye_array(n_scores))
            intercept = (weights @ shares).toarray() + self.response.centre
            weights = sparse.hstack([weights[:, :-n_scores], sparse.csr_array(intercept)])
        return replace(sample, weights=sparse.csr_array(weights))


def _site(factor: GroupingFactor) -> str:
    return f"{'intercept' if factor.slope is None else 'slope'}_{factor.name}"


def has_kinship(fitted: Fitted) -> bool:
    background = fitted.posteriors[0].background
    return background is not None and background.duals is not None
