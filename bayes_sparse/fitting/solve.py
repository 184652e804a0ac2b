"""The one function that solves a model, whichever front end built it. `policy/` chooses how."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, overload

from bayes_sparse._runtime.clock import is_out_of_time, note_time_limit
from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse._runtime.memory import require_memory
from bayes_sparse._runtime.settings import current_settings
from bayes_sparse._runtime.threads import single_threaded_blas
from bayes_sparse.fitting.calibration import calibrated
from bayes_sparse.fitting.doubts import examined
from bayes_sparse.fitting.hierarchy import solve_hierarchy
from bayes_sparse.fitting.local_scales import has_local_scales, sample_with_locals
from bayes_sparse.fitting.options import Options
from bayes_sparse.fitting.policy import regression as policy
from bayes_sparse.fitting.policy.regression import Finish, SampleLocalScales, Situation
from bayes_sparse.fitting.steps import Work
from bayes_sparse.inference.ep.engine import EP
from bayes_sparse.inference.mcmc.scales.engine import SampledHierarchy
from bayes_sparse.inference.mcmc.selection import engine as spike_slab
from bayes_sparse.inference.mcmc.selection.expanding import n_summed, summing_cost
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.structure.hierarchy import Hierarchy
from bayes_sparse.structure.regression import Regression

if TYPE_CHECKING:
    from bayes_sparse.fitting.coding import CodingPosterior
    from bayes_sparse.structure.coding import CodingStructure


@overload
def solve(structure: Regression, options: Options) -> Posterior: ...
@overload
def solve(structure: Hierarchy, options: Options) -> SampledHierarchy: ...
@overload
def solve(structure: "CodingStructure", options: Options) -> "CodingPosterior": ...
def solve(
    structure: "Regression | CodingStructure | Hierarchy", options: Options
) -> "Posterior | CodingPosterior | SampledHierarchy":
    if isinstance(structure, Hierarchy):
        return solve_hierarchy(structure, options)
    if not isinstance(structure, Regression):
        from bayes_sparse.fitting.coding import solve_coding  # Its imports would slow the others.

        return solve_coding(structure, options)
    with single_threaded_blas():
        situation = situation_of(structure, options)
        posterior = _follow_policy(structure, options, situation)
        if structure.data.is_summary:
            posterior = replace(posterior, held_out=None)
        posterior = examined(structure, posterior)
        if options.calibrate and posterior.held_out:
            return _calibrated(structure, options, situation, posterior)
        return posterior


def _follow_policy(regression: Regression, options: Options, situation: Situation) -> Posterior:
    work = Work(regression, options, situation)
    while not isinstance(step := policy.next_step(situation, work.findings), Finish):
        if isinstance(step, SampleLocalScales):
            return sample_with_locals(regression, options)
        work.take(step)
    if policy.is_cut_short(situation, work.findings):
        note_time_limit()
    posterior = work.drawn() if step.with_draws else work.approximated()
    # Checks of held-out scores take each row's loss alone, which rows with a coupling do not have.
    return replace(posterior, held_out=None) if regression.model.likelihood.coupling else posterior


def situation_of(regression: Regression, options: Options) -> Situation:
    """Raises `UnsupportedModel` if the engine that was named refuses."""
    data, model, has_locals = (
        regression.data,
        regression.model,
        has_local_scales(regression, options),
    )
    refusals = {
        "ep": EP.refusal(regression, options.backend),
        "gibbs": None if has_locals else spike_slab.refusal(regression, options.backend),
    }
    if refusal := refusals.get(options.engine):
        raise UnsupportedModel(refusal)
    rows, columns = data.shape
    if options.engine == "ep":
        require_memory(80.0 * rows * columns, f"EP on {rows} × {columns}", "Use engine='gamp'.")
    likelihood, n_weights = model.likelihood, n_summed(regression)
    is_gaussian = likelihood.noise_precision is not None
    is_known = not (likelihood.free or regression.hyperparameters)
    return Situation(
        engine=options.engine,
        n_rows=rows,
        n_weights=n_weights,
        n_chains=options.chains,
        can_sample=not refusals["gibbs"],
        has_rows=not data.on_cluster,
        has_one_score=likelihood.n_scores == 1,
        is_gaussian=is_gaussian,
        is_smooth=likelihood.smooth,
        has_normal_slabs=all(block.prior.has_normal_slab for block in model.blocks),
        sums_suffice=(is_gaussian or is_known) and len(model.factors) < 2,
        suits_local_scales=has_locals,
        is_tuned_by_gamp=options.tuning != "auto",
        max_iter=options.max_iter,
        summing_cost=summing_cost(regression, n_weights),
        ep_cost=math.inf if refusals["ep"] else EP.predicted_seconds(rows, columns),
        max_time=current_settings().max_time,
    )


def _calibrated(
    regression: Regression, options: Options, situation: Situation, posterior: Posterior
) -> Posterior:
    if regression.hyperparameters and posterior.model:
        regression = replace(regression, model=posterior.model, hyperparameters=None)
    engine = policy.companion(situation, posterior.engine)
    its_options = replace(options, engine=engine) if engine and not is_out_of_time() else None
    return calibrated(regression, its_options, posterior)
