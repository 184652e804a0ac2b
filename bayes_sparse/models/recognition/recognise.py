"""From a traced function to a verified model, or to the reason why there is none."""

from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse.models.recognition import links
from bayes_sparse.models.recognition.coding import RecognisedCoding, looks_like_coding
from bayes_sparse.models.recognition.glm import RecognisedGLM, parameter_derivative
from bayes_sparse.models.recognition.roles import Roles, find_roles, refusal
from bayes_sparse.models.recognition.verification import PredictorMismatch, verify_at_random
from bayes_sparse.models.tracing import TracedModel


def recognise(model: TracedModel, method: str = "auto") -> RecognisedGLM | RecognisedCoding:
    """The model that the engine `method` should solve. Raises `UnsupportedModel` if none."""
    roles = find_roles(model)
    shared = [
        term
        for term in roles.terms
        if term.rate and roles.origin[term.rate].size < roles.origin[term.site].size
    ]
    is_coding = looks_like_coding(model, roles)
    if method == "vem" or (method == "auto" and is_coding and shared):
        if not is_coding:
            raise refusal(
                roles.observed,
                "is not Normal around Gamma–Laplace codes times a dictionary, which is all that "
                "variational EM solves; use method='auto'",
            )
        return _coding(model, roles)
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


def _coding(model: TracedModel, roles: Roles) -> RecognisedCoding:
    failures = []
    for signals_are_columns in (False, True):
        coding = RecognisedCoding(model, roles, roles.origin, signals_are_columns)
        try:
            coding.verify_at_random()
        except UnsupportedModel as error:
            failures.append(error)
        else:
            return coding
    raise failures[0]
