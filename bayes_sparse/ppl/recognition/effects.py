"""The user's own names for the weights of a reading."""

from dataclasses import dataclass

import numpy as np
from numpyro import distributions as dist

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.ppl.graph.nodes import batches_in
from bayes_sparse.ppl.recognition.reading import Reading
from bayes_sparse.ppl.tracing import Point

_MOST_ROWS = 500


@dataclass(frozen=True)
class Effect:
    """A site of weights. `named` is a deterministic site that holds them scaled and switched."""

    site: str
    named: str | None
    indicator: str | None
    switches: Array  # The entry of the indicator for each weight, or −1 where it has none.

    @property
    def label(self) -> str:
        return self.named or (f"{self.indicator}*{self.site}" if self.indicator else self.site)

    def included(self, draws: Point) -> Array:
        assert self.indicator
        flat = draws[self.indicator].reshape(len(draws[self.indicator]), -1)
        return np.where(self.switches < 0, 1, flat[:, self.switches])

    def values(self, draws: Point) -> Array:
        values = draws[self.named or self.site]
        values = values.reshape(len(values), -1)
        return values * self.included(draws) if self.indicator and not self.named else values


def effects(reading: Reading) -> list[Effect]:
    return [_effect(reading, name) for name in reading.weights]


def some_rows(count: int) -> slice:
    """The rows on which predictions are compared."""
    return slice(None, None, -(-count // _MOST_ROWS))


def predictions(reading: Reading, draws: Point) -> tuple[Array, bool]:
    """Some rows' predictors in each draw or, with True, the chances of their binary labels."""
    sites = reading.sites
    is_binary = all(
        x.family.support is dist.constraints.boolean for x in sites.model.observed.values()
    )
    sources = [x for x in reading.sources if x.site in sites.observed]
    scores = [names for source in sources for names in source.predictors]
    scores = scores or [x.value for x in sites.latent.values()]
    names = np.concatenate([x.ravel() for x in (sites.observed.values() if is_binary else scores)])
    (values,) = reading.at_sites([names[some_rows(len(names))]], draws)
    return np.exp(values) if is_binary else values, is_binary


def _effect(reading: Reading, site: str) -> Effect:
    sites, hierarchy, span = reading.sites, reading.hierarchy, reading.weights[site]
    size, indicator, switches = span.stop - span.start, None, np.full(hierarchy.n_weights, -1)
    for name, at in reading.locals.items():
        for block in hierarchy.scales if sites.latent[name].site.is_discrete else ():
            is_mine = (block.weights >= span.start) & (block.weights < span.stop)
            for entries in block.locals.values():
                if is_mine.any() and at.start <= entries[0] < at.stop and indicator in (None, name):
                    indicator, switches[block.weights] = name, entries - at.start
    named = None
    for name, names in (sites.deterministic or {}).items():
        uses = [reading.lifter.use(k) for k in batches_in(names)]
        others = {x for use in uses for x in use.weights} - {site}
        if (
            names.size == size
            and all(use.is_linear and site in use.linear for use in uses)
            and all(indicator is None or indicator in use.others for use in uses)
            and all(sites.latent[x].value.size < size for x in others)
            and not any(
                sites.graph.batches[k].operation == "product"
                for k in sites.graph.ancestors([names])
            )
        ):
            named = name
    return Effect(site, named, indicator, switches[span])
