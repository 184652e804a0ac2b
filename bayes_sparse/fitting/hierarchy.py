"""Solving a hierarchy, which only its sampler can."""

import math
from functools import partial

from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse.fitting.options import Options
from bayes_sparse.fitting.policy import models as policy
from bayes_sparse.inference.hierarchy.engine import SampledHierarchy, sample
from bayes_sparse.inference.hierarchy.schemes import rough_cost
from bayes_sparse.structure.hierarchy import Hierarchy


def as_form(hierarchy: Hierarchy) -> policy.Form:
    return policy.Form(seconds=rough_cost(hierarchy))


def suits_the_sampler(hierarchy: Hierarchy, engine: str) -> bool:
    return policy.suits_the_sampler(rough_cost(hierarchy), engine)


def solve_hierarchy(
    hierarchy: Hierarchy, options: Options, by_nuts: float = math.inf
) -> SampledHierarchy:
    """Raises `UnsupportedModel` as soon as NUTS, at this predicted cost, is the better choice."""
    if options.engine not in ("auto", "gibbs"):
        raise UnsupportedModel(f"{options.engine.upper()} solves no hierarchy. Use 'gibbs'.")
    return sample(
        hierarchy,
        chains=options.chains,
        draws=options.draws,
        seed=options.seed,
        n_jobs=options.n_jobs,
        progress=options.progress,
        gives_up=partial(policy.hands_over, by_nuts=by_nuts),
    )
