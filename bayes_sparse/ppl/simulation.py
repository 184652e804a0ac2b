"""Running a model forwards: from its prior, or from draws of its posterior."""

from collections.abc import Callable, Collection
from typing import Any

import jax
import numpy as np
from numpyro import distributions as dist
from numpyro import handlers
from numpyro.primitives import Messenger

from bayes_sparse.ppl.staging import Staged
from bayes_sparse.ppl.tracing import Point, TracedModel, each_draw, unwrap


def simulate(model: TracedModel, draws: Point, n: int, sites: Collection[str], seed: int) -> Point:
    """`n` new values of `sites`, which may be observed. Sites in `draws` take its n values."""

    def one(point: Point, key: Any) -> Point:
        free = _Unobserve(handlers.substitute(model.function, data=point), sites)
        trace = handlers.trace(handlers.seed(free, key)).get_trace()
        return {name: trace[name]["value"] for name in sites}

    first = {name: values[0] for name, values in draws.items()}
    keys = jax.random.split(jax.random.PRNGKey(seed), n)
    return Staged(one, first, keys[0]).run(each_draw, draws, keys)


def is_factor(model: TracedModel, name: str) -> bool:
    return isinstance(model.sites[name].family, dist.Unit)


class _Unobserve(Messenger):
    def __init__(self, function: Callable[..., Any], sites: Collection[str]) -> None:
        super().__init__(function)
        self.sites = sites

    def process_message(self, message: dict[str, Any]) -> None:
        if message["type"] != "sample" or message["name"] not in self.sites:
            return
        distribution = message["fn"]
        if isinstance(unwrap(distribution), dist.Unit):
            raise ValueError(
                f"Site {message['name']!r} is a factor, not a distribution, so it cannot be "
                "simulated."
            )
        if message["is_observed"] and not distribution.batch_shape:  # The data gave it its shape.
            shape = np.shape(message["value"])
            message["fn"] = distribution.expand(shape[: len(shape) - distribution.event_dim])
        message["value"], message["is_observed"] = None, False
