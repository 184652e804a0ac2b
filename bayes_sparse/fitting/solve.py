"""The one function that chooses an engine, whichever front end built the structure.

Costs are predicted seconds of one core. They are counted and never timed, so a seed always gives
the same answer.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, overload

from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse._runtime.memory import require_memory
from bayes_sparse._runtime.threads import single_threaded_blas
from bayes_sparse.fitting.approximation import approximate
from bayes_sparse.fitting.calibration import calibrated
from bayes_sparse.fitting.doubts import SEVERAL_MODES, examined, of_design
from bayes_sparse.fitting.hierarchy import solve_hierarchy
from bayes_sparse.fitting.local_scales import has_local_scales, sample_with_locals
from bayes_sparse.fitting.options import Options
from bayes_sparse.fitting.sampling import USUAL_DRAWS, Sampling
from bayes_sparse.inference.ep.engine import EP
from bayes_sparse.inference.hierarchy.engine import SampledHierarchy
from bayes_sparse.inference.spike_slab import engine as gibbs
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.structure.hierarchy import Hierarchy
from bayes_sparse.structure.regression import Regression

if TYPE_CHECKING:
    from bayes_sparse.fitting.coding import CodingPosterior
    from bayes_sparse.structure.coding import CodingStructure

GLANCE = 0.5  # What "auto" spends on sampling before it knows whether that is needed.
# What it spends once GAMP is in doubt: this, or the cost of the usual draws if that is more.
BUDGET = 10.0
MOST = 60.0  # A problem whose usual draws would cost more is left to GAMP, with its warning.
NAMED_BUDGET = 6  # The sampler gets this many times as much when it is asked for by name.
TALL = 20  # With this many rows for each weight, there is one mode unless columns are copies.
QUICK = 3.0  # Up to this cost the sampler is preferred to EP, and EP to GAMP.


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
    has_locals = has_local_scales(structure, options)
    refusals = {
        "ep": EP.refusal(structure, options.backend),
        "gibbs": None if has_locals else gibbs.refusal(structure, options.backend),
    }
    if refusal := refusals.get(options.engine):
        raise UnsupportedModel(refusal)
    rows, columns = structure.data.shape
    ep_cost = float("inf") if refusals["ep"] else EP.predicted_seconds(rows, columns)
    if options.engine == "ep":
        require_memory(80.0 * rows * columns, f"EP on {rows} × {columns}", "Use engine='gamp'.")

    def by(engine: str) -> Posterior:
        return examined(structure, approximate(structure, replace(options, engine=engine)))

    with single_threaded_blas():
        if options.engine in ("gamp", "ep"):
            posterior = by(options.engine)
        elif has_locals:
            posterior = examined(structure, sample_with_locals(structure, options))
        elif refusals["gibbs"]:
            posterior = by("ep") if ep_cost <= QUICK else by("gamp")
            if posterior.engine == "ep" and not posterior.converged:
                posterior = by("gamp")
        else:
            posterior = _sampled_if_need_be(Sampling(structure, options), ep_cost, by)
        if not options.calibrate:
            return posterior
        has_time = options.engine != "gamp" and ep_cost <= GLANCE
        companion = "ep" if posterior.engine == "ep" or has_time else "gamp"
        fixed = structure
        if structure.hyperparameters and posterior.model:
            fixed = replace(structure, model=posterior.model, hyperparameters=None)
        return calibrated(fixed, replace(options, engine=companion), posterior)


def _sampled_if_need_be(
    sampling: Sampling, ep_cost: float, by: Callable[[str], Posterior]
) -> Posterior:
    structure, options, pilot = sampling.structure, sampling.options, sampling.pilot
    usual, is_named = sampling.cost(USUAL_DRAWS), options.engine == "gibbs"
    if not is_named and options.max_iter and not pilot.converged:
        return examined(structure, pilot)  # The user said when to stop.
    glance = sampling.glance(GLANCE) if is_named or sampling.affords(GLANCE) else None
    if glance and (glance.converged or sampling.fixed_length):
        return examined(structure, sampling.completed(glance))

    def is_sound(found: Posterior) -> bool:
        has_doubts = SEVERAL_MODES in found.doubts or of_design(structure, found)
        return found.converged and not has_doubts and sampling.allows(glance, found, BUDGET)

    if not is_named and sampling.remaining > GLANCE:
        # Under stated hyperpriors GAMP runs on a whole lattice, which is no cheaper than sampling.
        if not structure.hyperparameters and is_sound(pilot):
            return examined(structure, pilot)
        rows, columns = structure.data.shape
        has_spike = any(block.prior.has_spike for block in structure.model.blocks)
        suits_ep = (rows >= TALL * columns or not has_spike) and sampling.remaining > QUICK
        if suits_ep and ep_cost < min(usual, MOST) and is_sound(by_ep := by("ep")):
            return by_ep
        if usual > MOST:
            return by("gamp") if structure.hyperparameters else examined(structure, pilot)
    budget = max(BUDGET, usual) * (NAMED_BUDGET if is_named else 1)
    return examined(structure, sampling.completed(sampling.finish(budget)))
