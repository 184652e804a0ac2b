"""From a traced function to a verified structure, or to the reason why there is none."""

from copy import copy
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse.fitting.integration import MOST_INTEGRATED
from bayes_sparse.fitting.policy.models import HIERARCHY, Form, next_step
from bayes_sparse.inference.mcmc.scales import engine as scales
from bayes_sparse.ppl.conjugate import CORRECTION
from bayes_sparse.ppl.recognition.coding import RecognisedCoding
from bayes_sparse.ppl.recognition.dependencies import Dependencies
from bayes_sparse.ppl.recognition.families import SCALE_MIXTURES
from bayes_sparse.ppl.recognition.independent import Independent, as_independent
from bayes_sparse.ppl.recognition.reading import Reading, read
from bayes_sparse.ppl.recognition.refusal import listed, refusal
from bayes_sparse.ppl.recognition.rules import likelihoods
from bayes_sparse.ppl.recognition.rules.coding import looks_like_coding, recognise_coding
from bayes_sparse.ppl.recognition.rules.mixtures import Mixture, as_mixture
from bayes_sparse.ppl.recognition.verification import verify_at_random
from bayes_sparse.ppl.tracing import TracedModel
from bayes_sparse.structure.formulas import Rows

Recognition: TypeAlias = Independent | Mixture | RecognisedCoding


def recognise(model: TracedModel, method: str = "auto") -> Recognition:
    """The form in which `method` should be given the model. Raises `UnsupportedModel` if none."""
    if method == "vem":
        return recognise_coding(model)
    if looks_like_coding(model):
        try:
            coding = recognise_coding(model)
        except UnsupportedModel:
            pass  # Laplace weights that share rates, in a regression.
        else:
            if method in ("auto", "gibbs"):
                return coding
            reason = f"shares each rate in {coding.sites.rates!r} among several signals"
            raise refusal(coding.sites.codes, reason, "Use method='vem'.")
    try:
        return _regression(Dependencies(model), method)
    except UnsupportedModel:
        raise
    except Exception as error:  # NUTS needs none of this reading, so nothing in it is fatal.
        reason = f"could not be read ({type(error).__name__}: {error})"
        if isinstance(error, RecursionError):
            reason = "is the end of too long a chain of steps"
        raise refusal(next(iter(model.observed)), reason) from error


def _regression(sites: Dependencies, method: str) -> Independent | Mixture:
    """Read the forms that the policy asks for, until it has chosen one."""
    has_indicators = any(latent.site.is_discrete for latent in sites.latent.values())
    forms, solvable, reasons = dict[str, Form](), dict[str, Independent | Mixture](), {}
    while (step := next_step(method, has_indicators, forms)).action == "read":
        try:
            if step.form == HIERARCHY:
                solvable[step.form] = mixture = _mixture(sites)
                forms[step.form] = Form(seconds=scales.cost(mixture.regression))
            else:
                solvable[step.form] = closed = _independent(sites)
                forms[step.form] = Form(
                    hides_scales=any(x.draw_local for x in closed.blocks),
                    hyperparameters=len(closed.reading.hierarchy.position),
                )
        except UnsupportedModel as reason:
            forms[step.form], reasons[step.form] = Form(is_refused=True), reason
    if step.action == "refuse":
        raise reasons[step.form]
    if method in ("ep", "gamp"):
        _require_few_hyperparameters(solvable[step.form].reading)
    return solvable[step.form]


def _require_few_hyperparameters(reading: Reading) -> None:
    if len(reading.hierarchy.position) > MOST_INTEGRATED:
        names = list(reading.hyperparameters)
        reason = f"and the rest of {listed(names)} are over {MOST_INTEGRATED} hyperparameters"
        advice = "Use method='gibbs'."
        raise refusal(names[-1], f"{reason}, the most that can be integrated over", advice)


def _mixture(sites: Dependencies) -> Mixture:
    reading = read(sites, any_prior=False)
    return as_mixture(reading, _verified(reading)[0])


def _independent(sites: Dependencies) -> Independent:
    try:
        reading = read(sites, any_prior=True)
    except UnsupportedModel:
        # A slab's location cannot be moved into the design, since its indicator switches it too.
        shifted = {
            name: replace(latent, kind="other")
            for name, latent in sites.latent.items()
            if latent.kind in SCALE_MIXTURES and latent.is_elementwise
            if not np.all(sites.graph.values(latent.parameters["loc"]) == 0)
        }
        if not shifted or not any(x.site.is_discrete for x in sites.latent.values()):
            raise
        sites = copy(sites)
        sites.latent = sites.latent | shifted
        reading = read(sites, any_prior=True)
    return as_independent(reading, *_verified(reading))


def _verified(reading: Reading) -> tuple[tuple[Rows, ...], list[likelihoods.ClosedForm | None]]:
    """The reading's rows, in closed form where they have one."""
    verify_at_random(reading)
    parts, forms = [], []
    for rows, source in zip(reading.hierarchy.rows, reading.sources, strict=True):
        noise = likelihoods.gaussian_noise(reading, rows)
        form = None if noise else likelihoods.closed_form(reading, rows, source)
        product = likelihoods.product(reading, rows)
        # A correction dips where the Normal that it cancels has its peak.
        if not (noise or form or product or source.site.endswith(CORRECTION)):
            likelihoods.require_one_peak(reading, rows, source)
        parts.append(form.rewritten(rows) if form else replace(rows, noise=noise, product=product))
        forms.append(form)
    return tuple(parts), forms
