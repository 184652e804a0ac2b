"""A NumPyro distribution as a program, so that an engine can use it without JAX."""

from dataclasses import replace

import numpy as np
from numpyro.distributions import Distribution, biject_to

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.precision import double_precision
from bayes_sparse.ppl.graph.formulas import scalar_formula
from bayes_sparse.ppl.graph.nodes import Graph
from bayes_sparse.ppl.graph.tape import Tape
from bayes_sparse.ppl.graph.translation import Translation, Untranslatable
from bayes_sparse.structure.hyperparameters import Hyperparameters, Part
from bayes_sparse.symbolic.expression import Expression, Scalar
from bayes_sparse.symbolic.program import Program


def hyperprior(distribution: Distribution) -> Program:
    """From a position on the real line to the value, and the position's log density."""
    name = type(distribution).__name__
    if distribution.shape() or distribution.support.is_discrete:
        raise ValueError(
            f"A hyperprior is a distribution of one real number, and this {name} is not."
        )

    def at(position: Array) -> tuple[Array, Array]:
        transform = biject_to(distribution.support)
        value = transform(position)
        return value, distribution.log_prob(value) + transform.log_abs_det_jacobian(position, value)

    with double_precision():
        tape = Tape.of(at, np.zeros(()))
    graph, position = Graph(), Expression()
    slots = Translation(tape, graph)
    slots.known[0] = graph.variable(())
    known: dict[int, Scalar] = {int(slots.known[0]): position}
    try:
        return Program.of(
            [position], [scalar_formula(graph, slots[int(k)], known) for k in tape.outputs]
        )
    except Untranslatable as error:
        raise ValueError(f"{name} cannot be a hyperprior, since its density {error}.") from None


def with_stated_symbols(part: Part) -> tuple[Part, Hyperparameters]:
    """A prior or a likelihood, with a symbol in place of each NumPyro distribution."""
    stated = Hyperparameters()
    for name in part.stated:
        position, program = Expression(), hyperprior(getattr(part, name))
        if not part.domains[name].holds(program([np.array([-5.0, 0.0, 5.0])])[0]):
            raise ValueError(
                f"{type(part).__name__}: {name} must be {part.domains[name].value}, and its "
                f"hyperprior, {type(getattr(part, name)).__name__}, also gives other values."
            )
        value, log_density = program.inline([position])
        site = part.site_names.get(name, name)
        stated += Hyperparameters((site,), (position,), log_density, (value,))
        part = replace(part, **{name: value})
    return part, stated
