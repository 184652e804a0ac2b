"""Solving a hierarchy, which only its sampler can."""

import math
from functools import partial

from bayes_sparse._runtime.clock import seconds_left
from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse.fitting.options import Options
from bayes_sparse.fitting.policy import models as policy
from bayes_sparse.inference.mcmc.scales.engine import SampledHierarchy, sample
from bayes_sparse.inference.mcmc.scales.schemes import rough_cost
from bayes_sparse.structure.hierarchy import Hierarchy


def as_form(hierarchy: Hierarchy) -> policy.Form:
    return policy.Form(seconds=rough_cost(hierarchy))


def suits_the_sampler(hierarchy: Hierarchy, engine: str) -> bool:
    return policy.suits_the_sampler(rough_cost(hierarchy), engine)


def nuts_could_do_better(options: Options, function: policy.Size) -> bool:
    """Than chains of ours that have spent their budget without mixing."""
    return policy.nuts_seconds(options.engine, function, seconds_left()) < math.inf


def solve_hierarchy(
    hierarchy: Hierarchy, options: Options, function: policy.Size | None = None
) -> SampledHierarchy:
    """Given its NumPyro `function`, raises `UnsupportedModel` once NUTS is the better choice."""
    if options.engine not in ("auto", "gibbs"):
        raise UnsupportedModel(f"{options.engine.upper()} solves no hierarchy. Use 'gibbs'.")
    by_nuts = (
        policy.nuts_seconds(options.engine, function, seconds_left()) if function else math.inf
    )
    return sample(
        hierarchy,
        chains=options.chains,
        draws=options.draws,
        seed=options.seed,
        n_jobs=options.n_jobs,
        progress=options.progress,
        gives_up=partial(policy.hands_over, by_nuts=by_nuts),
    )
