"""Solving a recognised coding model, with draws under the user's own site names."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.fitting.integration import find_mode
from bayes_sparse.inference.coding.vem import CodingPosterior, fit_coding_vem
from bayes_sparse.inference.driver import History
from bayes_sparse.ppl.recognition.coding import RecognisedCoding
from bayes_sparse.ppl.recognition.roles import hyperparameters_at, log_hyperprior
from bayes_sparse.ppl.recognition.verification import some_points
from bayes_sparse.ppl.tracing import Point


class CodingAnswer(NamedTuple):
    draws: Point
    method: str
    converged: bool
    hyperparameters: str
    history: History


def solve_coding(coding: RecognisedCoding, n: int, rng: np.random.Generator) -> CodingAnswer:
    model, roles = coding.model, coding.roles

    def at(position: Array) -> RecognisedCoding:
        return replace(coding, origin=roles.origin | hyperparameters_at(model, roles, position))

    def fit(given: RecognisedCoding) -> CodingPosterior:
        alpha, beta = given.prior.gamma
        return fit_coding_vem(
            given.signals, given.dictionary, alpha=alpha, beta=beta, noise_scale=given.noise_scale
        )

    def log_density(position: Array) -> float:
        given = at(position)
        return fit(given).bound + log_hyperprior(model, roles, given.prior.evaluation, position)

    fixed = ""
    if count := len(roles.hyperparameters):
        coding = at(find_mode(log_density, np.zeros(count), np.eye(count)))
        coding.verify_at_random()
        values = (f"{name} = {coding.origin[name].item():.4g}" for name in roles.hyperparameters)
        fixed = f"fixed at an estimate, with their uncertainty left out: {', '.join(values)}"
    posterior = fit(coding)
    drawn = posterior.sample(rng, n)
    draws = coding.site_values(drawn["codes"], drawn["rate"])
    for point in some_points(draws):
        coding.verify(point)
    return CodingAnswer(draws, "vem", posterior.converged, fixed, posterior.history)
