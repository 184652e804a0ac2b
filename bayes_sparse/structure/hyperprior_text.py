"""A regression's hyperprior as JSON text, which a fit keeps once its rows are gone.

The text lists formulas. The first are the coordinates of the position, and each later one is a
number, or an operation and the places of its operands in the list.
"""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.structure.hyperparameters import Hyperparameters
from bayes_sparse.structure.model import Model
from bayes_sparse.structure.regression import Regression
from bayes_sparse.symbolic.expression import OPERATIONS, Expression, Scalar, apply, substitute


def hyperprior_text(regression: Regression) -> str:
    hyperparameters, model = regression.hyperparameters, regression.model
    formulas: list[Any] = []

    def add(formula: object) -> Expression:
        formulas.append(formula)
        places[written := Expression()] = len(formulas) - 1
        return written

    def place(operand: Scalar) -> int:
        return places[operand if isinstance(operand, Expression) else add(float(operand))]

    def write(values: Any) -> list[int]:
        written = substitute(values, position, lambda name, *x: add([name, *map(place, x)]))
        return list(map(place, written))

    def parameter(value: Any) -> int | list[int]:
        return write(value) if isinstance(value, tuple) else write([value])[0]

    places: dict[Expression, int] = {}
    position = {x: add(None) for x in hyperparameters.position}
    parts = [*(term.prior for term in model.terms), model.likelihood]
    content = {
        "start": regression.start.tolist(),
        "log_prior": parameter(hyperparameters.log_prior),
        "background": parameter(model.background),
        "odds": [None if term.odds is None else term.odds.tolist() for term in model.terms],
        "values": dict(zip(hyperparameters.names, write(hyperparameters.values), strict=True)),
        "parts": [{name: parameter(getattr(x, name)) for name in x.symbolic} for x in parts],
    }
    return json.dumps({**content, "formulas": formulas}, separators=(",", ":"))


def with_hyperprior(model: Model, text: str) -> tuple[Model, Hyperparameters, Array]:
    """A fitted model with its symbols back, their hyperprior, and a typical position."""
    content = json.loads(text)
    formulas: list[Scalar] = []
    for formula in content["formulas"]:
        if not isinstance(formula, list):
            formulas.append(Expression() if formula is None else float(formula))
        elif formula[0] in OPERATIONS:
            formulas.append(apply(formula[0], *(formulas[k] for k in formula[1:])))
        else:
            raise ValueError("The model's hyperprior is damaged. Fit it again.")

    def parameter(place: int | list[int]) -> Any:
        return tuple(formulas[k] for k in place) if isinstance(place, list) else formulas[place]

    *of_terms, of_likelihood = (
        {name: parameter(place) for name, place in part.items()} for part in content["parts"]
    )
    terms = tuple(
        replace(term, prior=replace(term.prior, **symbols), odds=odds and np.array(odds))
        for term, symbols, odds in zip(model.terms, of_terms, content["odds"], strict=True)
    )
    hyperparameters = Hyperparameters(
        names=tuple(content["values"]),
        position=parameter(list(range(len(content["start"])))),
        log_prior=parameter(content["log_prior"]),
        values=parameter(list(content["values"].values())),
    )
    likelihood = replace(model.likelihood, **of_likelihood)
    background = parameter(content["background"])
    model = replace(model, terms=terms, likelihood=likelihood, background=background)
    return model, hyperparameters, np.array(content["start"], float)
