"""The one function that solves a model, whichever front end built it. `policy/` chooses how."""

import math
from dataclasses import replace

import numpy as np

from bayes_sparse._runtime.clock import is_out_of_time, note_time_limit
from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse._runtime.memory import require_memory
from bayes_sparse._runtime.settings import current_settings
from bayes_sparse._runtime.threads import single_threaded_blas
from bayes_sparse._runtime.wording import option
from bayes_sparse.fitting.background import without_background
from bayes_sparse.fitting.calibration import calibrated
from bayes_sparse.fitting.doubts import examined
from bayes_sparse.fitting.integration import MOST_INTEGRATED
from bayes_sparse.fitting.options import Options
from bayes_sparse.fitting.policy import regression as policy
from bayes_sparse.fitting.policy.regression import Finish, Situation
from bayes_sparse.fitting.steps import Work
from bayes_sparse.inference.ep.engine import EP
from bayes_sparse.inference.mcmc.scales import engine as scales
from bayes_sparse.inference.mcmc.selection import engine as selection
from bayes_sparse.inference.mcmc.selection.expanding import n_summed, summing_cost
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.structure.regression import Regression


def solve(regression: Regression, options: Options) -> Posterior:
    """Raises `UnsupportedModel` if the engine that was named refuses, or if a rival is quicker."""
    can_approximate = not regression.ties and regression.n_stated <= MOST_INTEGRATED
    if not can_approximate and options.engine in ("gamp", "ep"):
        raise UnsupportedModel(
            f"{options.engine.upper()} needs independent priors, and at most {MOST_INTEGRATED} "
            f"hyperparameters with a stated prior. Use {option('engine', 'gibbs')}."
        )
    options = replace(options, engine=policy.engine_for(options.engine, can_approximate))
    with single_threaded_blas():
        reduction = without_background(regression) if regression.model.has_background else None
        solved = reduction.regression if reduction else regression
        situation = situation_of(solved, options)
        posterior = _follow_policy(solved, options, situation)
        if regression.ties:  # Its columns are no features, and its rows no single outcome.
            return posterior
        if reduction:
            posterior = reduction.restored(posterior)
        # Checks of held-out scores take each row's loss alone, which these rows do not have.
        if regression.data.is_summary or regression.model.likelihood.coupling:
            posterior = replace(posterior, held_out=None)
        if not regression.model.max_sum:
            posterior = examined(regression, posterior)
        if not (options.calibrate and posterior.held_out):
            return posterior
        # A background already takes up the small effects that a dense companion is for.
        engine = None if reduction else policy.companion(situation, posterior.engine)
        its_options = replace(options, engine=engine) if engine and not is_out_of_time() else None
        return calibrated(regression, its_options, posterior)


def _follow_policy(regression: Regression, options: Options, situation: Situation) -> Posterior:
    work = Work(regression, options, situation)
    while not isinstance(step := policy.next_step(situation, work.findings), Finish):
        work.take(step)
    if policy.is_cut_short(situation, work.findings):
        note_time_limit()
    return work.drawn() if step.with_draws else work.approximated()


def situation_of(regression: Regression, options: Options) -> Situation:
    data, model, scales_cost = regression.data, regression.model, None
    if options.engine in ("auto", "gibbs") and not scales.refusal(regression):
        scales_cost = scales.cost(regression) if options.engine == "auto" else math.inf
    unsampled = selection.refusal(regression)
    refusals = {
        "ep": EP.refusal(regression, options.backend),
        "gibbs": unsampled if scales_cost is None else None,
    }
    if refusal := refusals.get(options.engine):
        raise UnsupportedModel(refusal)
    rows, columns = data.shape
    if options.engine == "ep":
        require_memory(
            80.0 * rows * columns, f"EP on {rows} × {columns}", f"Use {option('engine', 'gamp')}."
        )
    likelihood, n_weights = model.likelihood, n_summed(regression)
    is_gaussian = likelihood.is_gaussian
    is_known = not likelihood.symbolic
    sizes = np.diff(starts := model.feature_starts()) // likelihood.n_scores
    return Situation(
        engine=options.engine,
        n_rows=rows,
        n_weights=n_weights,
        n_chains=options.chains,
        can_sample=not unsampled,
        has_rows=not data.on_cluster,
        has_one_score=likelihood.n_scores == 1,
        is_gaussian=is_gaussian,
        is_quadratic=likelihood.is_quadratic,
        widest_feature=int(sizes[starts[:-1] < model.selected.stop].max(initial=1)),
        is_smooth=likelihood.smooth,
        has_normal_slabs=all(block.prior.has_normal_slab for block in model.terms),
        sums_suffice=(is_gaussian or is_known) and len(model.factors) < 2,
        scales_cost=scales_cost,
        is_tuned_by_gamp=options.tuning != "auto",
        max_iter=options.max_iter,
        summing_cost=summing_cost(regression, n_weights),
        easy_iteration=selection.iteration_cost(
            regression, policy.EASY_ACTIVE * likelihood.n_scores
        ),
        ep_cost=math.inf if refusals["ep"] else EP.predicted_seconds(rows, columns),
        max_time=current_settings().max_time,
    )
