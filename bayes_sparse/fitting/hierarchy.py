"""Solving a hierarchy, which only its sampler can."""

from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse.fitting.options import Options
from bayes_sparse.inference.hierarchy.engine import SampledHierarchy, sample
from bayes_sparse.inference.hierarchy.schemes import rough_cost
from bayes_sparse.structure.hierarchy import Hierarchy

# The predicted seconds beyond which the engines for independent priors are the better choice.
_SECONDS = {"auto": 3.0, "gibbs": 60.0}


def suits_the_sampler(hierarchy: Hierarchy, engine: str) -> bool:
    """Whether to sample a model as this hierarchy, even if its priors are independent."""
    return rough_cost(hierarchy) <= _SECONDS[engine]


def solve_hierarchy(hierarchy: Hierarchy, options: Options) -> SampledHierarchy:
    if options.engine not in _SECONDS:
        raise UnsupportedModel(f"{options.engine.upper()} solves no hierarchy. Use 'gibbs'.")
    return sample(
        hierarchy,
        chains=options.chains,
        draws=options.draws,
        seed=options.seed,
        n_jobs=options.n_jobs,
        progress=options.progress,
    )
