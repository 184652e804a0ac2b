"""Running a model forwards: from its prior, or from draws of its posterior."""

from collections.abc import Collection

import jax
import numpy as np
from numpyro import distributions as dist
from numpyro import handlers
from numpyro.primitives import Messenger

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.ppl.staging import Staged
from bayes_sparse.ppl.tracing import Message, ModelFunction, Point, TracedModel, each_draw, unwrap


def simulate(model: TracedModel, draws: Point, n: int, sites: Collection[str], seed: int) -> Point:
    """`n` new values of `sites`, which may be observed. Sites in `draws` take its n values.

    Where a site has more entries than its draws have, the rest come from its prior.
    """

    def one(point: Point, key: Array) -> Point:
        whole = {x: value for x, value in point.items() if value.shape == model.start[x].shape}
        free = _Unobserve(handlers.substitute(model.function, data=whole), sites)
        extended = _Extend(free, {x: value for x, value in point.items() if x not in whole})
        trace = handlers.trace(handlers.seed(extended, key)).get_trace()
        return {name: trace[name]["value"] for name in sites}

    first = {name: values[0] for name, values in draws.items()}
    keys = jax.random.split(jax.random.PRNGKey(seed), n)
    return Staged(one, first, keys[0]).run(each_draw, draws, keys)


class _Extend(Messenger):
    def __init__(self, function: ModelFunction, known: Point) -> None:
        super().__init__(function)
        self.known = known

    def postprocess_message(self, message: Message) -> None:
        if message["type"] == "sample" and (known := self.known.get(message["name"])) is not None:
            message["value"] = message["value"].at[tuple(map(slice, known.shape))].set(known)


class _Unobserve(Messenger):
    def __init__(self, function: ModelFunction, sites: Collection[str]) -> None:
        super().__init__(function)
        self.sites = sites

    def process_message(self, message: Message) -> None:
        if message["type"] != "sample" or message["name"] not in self.sites:
            return
        distribution = message["fn"]
        if isinstance(unwrap(distribution), dist.Unit):
            raise ValueError(
                f"Site {message['name']!r} is a factor, not a distribution, so it cannot be "
                "simulated."
            )
        if message["is_observed"]:  # The data may have given it its shape.
            shape = np.shape(message["value"])
            batch = shape[: len(shape) - distribution.event_dim]
            message["fn"] = distribution.expand(
                np.broadcast_shapes(batch, distribution.batch_shape)
            )
            message["kwargs"]["sample_shape"] = ()
        message["value"], message["is_observed"] = None, False
