"""Solving a recognised coding model, with draws under the user's own site names."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayes_sparse._runtime.memory import require_memory
from bayes_sparse.fitting.coding import solve_coding
from bayes_sparse.fitting.options import Options
from bayes_sparse.inference.coding.gibbs import SampledCoding
from bayes_sparse.posterior.convergence import Convergence
from bayes_sparse.ppl.mcmc import Chains
from bayes_sparse.ppl.recognition.coding import RecognisedCoding
from bayes_sparse.ppl.tracing import Point

_VERIFIED_DRAWS = 4


class CodingAnswer(NamedTuple):
    """Draws of the latent and deterministic sites, each of shape (chain, draw, ...)."""

    draws: Point
    convergence: Convergence
    description: str
    hyperparameters: str


def coding_answer(coding: RecognisedCoding, options: Options, n: int) -> CodingAnswer:
    """`n` is the number of independent draws to take, if the engine is variational EM."""
    size = sum(site.value.size for site in coding.model.latent.values())
    require_memory(24.0 * n * size, f"Drawing {size} numbers {n} times", "Ask for fewer draws.")
    posterior = solve_coding(coding.structure, options)
    if isinstance(posterior, SampledCoding):
        chains = _as_chains(coding, posterior)
        convergence = replace(chains.convergence, method="gibbs")
        return CodingAnswer(chains.draws, convergence, chains.summary, "")
    drawn = posterior.sample(np.random.default_rng(options.seed), n)
    draws = _user_draws(coding, {name: values[None] for name, values in drawn.items()})
    values = ", ".join(
        f"{name} = {draws[name].flat[0]:.4g}" for name in coding.sites.hyperparameters
    )
    history = posterior.history
    convergence = Convergence("vem", posterior.converged, len(history["change"]), history)
    return CodingAnswer(
        draws,
        convergence,
        convergence.describe(n),
        values and f"fixed at an estimate, with their uncertainty left out: {values}",
    )


def _as_chains(coding: RecognisedCoding, posterior: SampledCoding) -> Chains:
    draws = _user_draws(coding, posterior.draws)
    never = np.zeros(posterior.draws["codes"].shape[:2], bool)
    return Chains(draws, {"diverging": never}, "Compiled Gibbs sampler", posterior.mixing)


def _user_draws(coding: RecognisedCoding, drawn: Point) -> Point:
    chains, n = drawn["codes"].shape[:2]
    flat = coding.site_values({k: v.reshape(chains * n, *v.shape[2:]) for k, v in drawn.items()})
    for k in range(_VERIFIED_DRAWS):
        coding.verify({name: np.asarray(values[k]) for name, values in flat.items()})
    flat = coding.model.with_deterministic(flat)
    return {name: v.reshape(chains, n, *v.shape[1:]) for name, v in flat.items()}
