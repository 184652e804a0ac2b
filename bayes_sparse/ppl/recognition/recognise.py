"""From a traced function to a verified model, or to the reason why there is none."""

from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse.ppl.recognition import links
from bayes_sparse.ppl.recognition.coding import (
    RecognisedCoding,
    looks_like_coding,
    recognise_coding,
)
from bayes_sparse.ppl.recognition.glm import RecognisedGLM, parameter_derivative
from bayes_sparse.ppl.recognition.roles import Roles, find_roles, refusal
from bayes_sparse.ppl.recognition.verification import PredictorMismatch, verify_at_random
from bayes_sparse.ppl.tracing import TracedModel


def recognise(model: TracedModel, method: str = "auto") -> RecognisedGLM | RecognisedCoding:
    """The model that the engine `method` should solve. Raises `UnsupportedModel` if none."""
    try:
        return _recognise(model, method)
    except UnsupportedModel:
        raise
    except (TypeError, ValueError, LookupError, NotImplementedError) as error:
        # The user's code need not be differentiable, or accept the values that it was probed with.
        reason = f"could not be read as a function of the weights ({error})"
        raise refusal(next(iter(model.observed)), reason) from error


def _recognise(model: TracedModel, method: str) -> RecognisedGLM | RecognisedCoding:
    is_coding = looks_like_coding(model)
    if method == "vem" or (method in ("auto", "gibbs") and is_coding):
        return recognise_coding(model)
    roles = find_roles(model)
    shared = [
        term
        for term in roles.terms
        if term.rate and roles.origin[term.rate].size < roles.origin[term.site].size
    ]
    if shared:
        advice = "; use method='vem'" if is_coding else ""
        reason = f"shares each rate in {shared[0].rate!r} among several weights{advice}"
        raise refusal(shared[0].site, reason)
    return _glm(model, roles)


def _glm(model: TracedModel, roles: Roles) -> RecognisedGLM:
    derivative = parameter_derivative(model, roles)
    failures = []
    for link in links.candidates(model.observed[roles.observed], roles.parameter):
        glm = RecognisedGLM(model, roles, link, derivative)
        try:
            verify_at_random(glm)
        except PredictorMismatch as error:
            failures.append(error)
        else:
            return glm
    raise failures[0]
