"""Simulation-based calibration (Talts et al. 2018) of any model and engine."""

from collections.abc import Sequence

import numpy as np
from numpyro import handlers

from bayes_sparse._runtime.precision import double_precision
from bayes_sparse.diagnostics.ranks import RankCalibration, rank_of_truth
from bayes_sparse.ppl import mcmc
from bayes_sparse.ppl.answer import from_chains
from bayes_sparse.ppl.binding import bind
from bayes_sparse.ppl.simulation import log_joint, simulate
from bayes_sparse.ppl.tracing import ModelFunction, Point, TracedModel
from bayes_sparse.workflow.inference import try_fast
from bayes_sparse.workflow.options import check_options

_THINNING = 10


def simulation_based_calibration(
    model: ModelFunction,
    /,
    *args: object,
    method: str = "auto",
    simulations: int = 200,
    draws: int = 99,
    observed: Sequence[str] | str | None = None,
    seed: int = 0,
    **kwargs: object,
) -> RankCalibration:
    """Draw parameters and data from the model, solve it, and rank the truth among `draws` draws.

    Under a correct engine every rank is equally likely. Call the model as you would for `infer`;
    the observations only give their shape, and may be left out. `observed` names the sites that
    are data: by default those given observations or, if there are none, the last one.
    """
    check_options(method, seed=seed, draws=draws, simulations=simulations)
    rng = np.random.default_rng(seed)
    with double_precision():
        template = bind(model, args, kwargs)
        data = [observed] if isinstance(observed, str) else observed
        data = list(data or template.observed or list(template.latent)[-1:])
        if unknown := set(data) - template.latent.keys() - template.observed.keys():
            raise ValueError(f"observed names {min(unknown)!r}, which is not a sample site.")
        truths = simulate(template, {}, simulations, list(template.sites), seed)
        ranks, unconverged = [], 0
        for k in range(simulations):
            truth = {name: values[k : k + 1] for name, values in truths.items()}
            simulated = {name: truth.pop(name)[0] for name in data}
            traced = bind(handlers.condition(template.function, data=simulated), (), {})
            answer, _ = try_fast(traced, method, draws, seed + k + 1, 1, draws)
            if answer is None:
                chains = mcmc.sample(traced, chains=1, draws=_THINNING * draws, seed=seed + k + 1)
                answer = from_chains(chains)
                sampled = {name: values[::_THINNING] for name, values in answer.flat.items()}
            else:
                sampled, unconverged = answer.flat, unconverged + (not answer.convergence.converged)
            truth, sampled = (_with_log_likelihood(traced, point) for point in (truth, sampled))
            ranks.append({name: rank_of_truth(truth[name], sampled[name], rng) for name in sampled})
    stacked = {name: np.array([each[name] for each in ranks]) for name in ranks[0]}
    return RankCalibration(stacked, draws, answer.method if answer else method, unconverged)


def _with_log_likelihood(model: TracedModel, draws: Point) -> Point:
    """The parameters' ranks alone would pass an engine that ignored the data."""
    return draws | {"log likelihood": log_joint(model, draws, model.observed)}
