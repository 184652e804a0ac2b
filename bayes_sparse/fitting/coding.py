"""Solving a dictionary with sparse codes, which is no Regression."""

from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse.fitting.options import Options
from bayes_sparse.fitting.policy.regression import budget_for
from bayes_sparse.inference.coding import gibbs
from bayes_sparse.inference.coding.gibbs import SampledCoding
from bayes_sparse.inference.coding.vem import TOLERANCE, VariationalCoding, fit_vem
from bayes_sparse.structure.coding import CodingStructure

CodingPosterior = VariationalCoding | SampledCoding


def solve_coding(structure: CodingStructure, options: Options) -> CodingPosterior:
    """By default variational EM and, if that does not converge, the sampler."""
    refusal = gibbs.refusal(structure)
    if options.engine in ("auto", "vem"):
        posterior = fit_vem(
            structure, tol=options.tol or TOLERANCE, seed=options.seed, n_jobs=options.n_jobs
        )
        if posterior.converged or refusal or options.engine == "vem":
            return posterior
    elif options.engine != "gibbs":
        raise UnsupportedModel("Sparse coding is solved by method='vem' or method='gibbs'.")
    elif refusal:
        raise UnsupportedModel(refusal)
    return gibbs.sample_gibbs(
        structure,
        budget_for("gibbs", None),
        options.chains,
        options.draws,
        options.seed,
        options.n_jobs,
        options.progress,
    )
