"""JAX's special functions as formulas, however this version of JAX spells them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import special as jax_special
from scipy import special

from bayes_sparse._runtime.precision import double_precision
from bayes_sparse.ppl.graph.formulas import scalar_formula
from bayes_sparse.ppl.graph.nodes import Graph
from bayes_sparse.ppl.graph.tape import Tape
from bayes_sparse.ppl.graph.translation import Translation
from bayes_sparse.symbolic.expression import Expression
from bayes_sparse.symbolic.program import Program

FUNCTIONS = {
    "betaln": lambda xp, sp, x: sp.betaln(x, 40 * x),
    "expit": lambda xp, sp, x: sp.expit(-30 * x),
    "log2": lambda xp, sp, x: xp.log2(x),
    "log10": lambda xp, sp, x: xp.log10(x),
    "log_ndtr": lambda xp, sp, x: sp.log_ndtr(5 - 50 * x),
    "logaddexp": lambda xp, sp, x: xp.logaddexp(x, 900 * x - 100),
    "logit": lambda xp, sp, x: sp.logit(x),
    "logsumexp": lambda xp, sp, x: sp.logsumexp(xp.stack([x, 900 * x - 100])),
    "ndtr": lambda xp, sp, x: sp.ndtr(5 - 25 * x),
    "xlog1py": lambda xp, sp, x: sp.xlog1py(3.0, -x),
    "xlogy": lambda xp, sp, x: sp.xlogy(x, 2 * x),
}
POINTS = np.linspace(0.02, 0.98, 12)


def by_formula(function):
    with double_precision():
        tape = Tape.of(function, np.zeros(()))
    graph, x = Graph(), Expression()
    slots = Translation(tape, graph)
    slots.known[0] = graph.variable(())
    formula = scalar_formula(graph, slots[tape.outputs], {int(slots.known[0]): x})
    return Program.of([x], [formula])([POINTS])[0]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_special_function_matches_scipy(name):
    function = FUNCTIONS[name]
    expected = [function(np, special, x) for x in POINTS]
    found = by_formula(lambda x: function(jnp, jax_special, x))
    # Older versions of JAX leave betaln as steps, which are themselves off by 1e-7.
    np.testing.assert_allclose(found, expected, rtol=1e-10, atol=2e-7 * (name == "betaln"))


def test_a_users_function_is_not_taken_for_jaxs_of_the_same_name():
    @jax.jit
    def ndtr(x):
        return 2 * x

    np.testing.assert_allclose(by_formula(ndtr), 2 * POINTS)
