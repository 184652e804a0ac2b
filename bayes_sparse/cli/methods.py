"""What the shell knows of a study beyond its fit, for the report's paragraph of methods."""

from collections.abc import Mapping

from bayes_sparse.cli import summary
from bayes_sparse.cli.model import FileModel, steps_of
from bayes_sparse.cli.selection import Rule, left_out
from bayes_sparse.diagnostics.display import methods
from bayes_sparse.posterior.convergence import STRICT
from bayes_sparse.results.fitted import Fitted


def paragraph(model: FileModel, facts: Mapping[str, object], rule: Rule, n_warnings: int) -> str:
    layout, final = model.layout, model.final
    facts = facts if "estimator" in facts else {}  # Scores alone count the samples of a test.
    size = f" in {facts['n_samples']:,} samples" if "n_samples" in facts else ""
    size += f" with {facts['n_events']:,} events" if "n_events" in facts else ""
    size += f", of which we had the {facts['fitted_to']}," if "fitted_to" in facts else ""
    roles = {"offset": layout.offset, **(layout.roles or {})}
    sentences = {
        "offset": "The offset was {!r}.",
        "entry": "Each sample was at risk from its {!r}.",
        "strata": "Each {!r} had its own baseline hazard.",
        "weights": "The samples were weighted by {!r}, taken as "
        + ("relative weights." if final.weighting == "relative" else "counts."),
    }
    design = [text.format(roles[role]) for role, text in sentences.items() if roles.get(role)]
    if steps := [type(step).__name__ for step in steps_of(model.estimator)[:-1]]:
        design.append(f"The features first went through these steps: {', '.join(steps)}.")
    study = methods.Study(layout.label, size, design)
    parts = [methods.paragraph(model.gamp(), final, study, rule.of(final)), left_out(final, rule)]
    scores = summary.readable(layout.held_out or {})
    if folds := scores.pop("folds", None):
        listed = ", ".join(f"{name} {score}" for name, score in scores.items())
        whole = f", which never split a {layout.groups!r}," if layout.groups else ""
        parts.append(f"Cross-validation in {folds} folds{whole} gave: {listed}.")
    return " ".join(filter(None, [*parts, methods.warned(n_warnings)]))


def stricter_standard(fitted: Fitted) -> str | None:
    runs = methods.sampler_runs(fitted)
    is_short = any(each.r_hat > STRICT.r_hat or each.ess < STRICT.ess for each in runs)
    if not (is_short and fitted.converged):
        return None
    return (
        f"Some journals ask for more: an R-hat of {STRICT.r_hat} and an effective sample size "
        f"of {STRICT.ess}. For longer chains, pass --engine gibbs --set tol=0.015."
    )


def source_of_predictions(fitted: Fitted) -> str | None:
    """What stands between the printed weights and the predicted probabilities, if anything."""
    calibrations = [each.calibration for each in fitted.posteriors if each.calibration]
    if not calibrations:
        return None
    is_blend = any(each.others for each in calibrations)
    how = "a blend of this model and a ridge regression," if is_blend else "this model's scores,"
    return (
        f"The weights above are not the whole of the predictions. Those come from {how} calibrated "
        "on held-out samples. To predict and be scored by the printed equation alone, as a "
        "published risk score must, fit with --set calibrate=false."
    )
