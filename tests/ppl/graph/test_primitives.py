"""Our copies of JAX's primitives: each against JAX, and an error in any caught by verification."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from jax import lax
from jax.scipy import special
from numpyro import sample

import bayes_sparse as bs
from bayes_sparse._runtime.precision import double_precision
from bayes_sparse.ppl.graph import primitives, translation
from bayes_sparse.ppl.graph.nodes import Graph, batches_in
from bayes_sparse.ppl.graph.tape import Tape, TapeStep
from bayes_sparse.ppl.graph.translation import Translation, Untranslatable

INDEX = np.array([4, 0, 0, 5, 2])
_UNARY = "abs floor ceil sqrt cbrt exp exp2 expm1 log log1p sin cos tan tanh square neg sign atan"
_UNARY += " atanh sinh cosh logistic lgamma digamma erf erfc erf_inv rsqrt stop_gradient"


def square(x):
    return x.reshape(2, 3) @ x.reshape(2, 3).T + np.eye(2)


# Functions of six numbers between 0.05 and 0.95, by the primitive that each is there for.
CASES = {
    **{name: getattr(lax, name) for name in _UNARY.split()},
    **{
        name: lambda x, name=name: getattr(lax, name)(x, x[::-1] ** 2)
        for name in ["add", "sub", "mul", "div", "rem", "max", "min", "pow", "lt", "le", "gt", "ge"]
    },
    "eq": lambda x: jnp.floor(3 * x) == 1,
    "ne": lambda x: jnp.floor(3 * x) != 1,
    "and": lambda x: (x > 0.3) & (x < 0.7),
    "or": lambda x: (x < 0.3) | (x > 0.7),
    "xor": lambda x: (x > 0.3) ^ (x > 0.7),
    "not": lambda x: ~(x > 0.5),
    "is_finite": lambda x: jnp.isfinite(jnp.log(x - 0.5)),
    "clamp": lambda x: lax.clamp(0.3, x, 0.6),
    "integer_pow": lambda x: x**-3,
    "convert_element_type": lambda x: (x > 0.5).astype(float) * x,
    "bitcast_convert_type": lambda x: lax.bitcast_convert_type(x, np.int64) % 7,
    "select_n": lambda x: jnp.where(x > 0.5, x, jnp.where(np.arange(6) % 2, -x, 2 * x)),
    "broadcast_in_dim": lambda x: lax.broadcast_in_dim(x.reshape(2, 3), (2, 2, 3), (0, 2)),
    "reshape": lambda x: lax.reshape(x.reshape(2, 3), (6,), (1, 0)),
    "squeeze": lambda x: lax.squeeze(x.reshape(2, 1, 3), (1,)),
    "transpose": lambda x: x.reshape(1, 2, 3).transpose(2, 0, 1),
    "rev": lambda x: x[::-1],
    "tile": lambda x: jnp.tile(x.reshape(2, 3), (2, 2)),
    "slice": lambda x: lax.slice(x, (1,), (6,), (2,)),
    "concatenate": lambda x: jnp.concatenate([x.reshape(2, 3), 2 * x.reshape(2, 3)], axis=1),
    "stack": lambda x: jnp.stack([x, 2 * x], axis=1),
    "unstack": lambda x: jnp.unstack(x.reshape(2, 3), axis=1)[1],
    "split": lambda x: jnp.split(x, [1, 4])[1],
    "pad": lambda x: lax.pad(x, 0.25, [(-1, 2, 1)]),
    "gather": lambda x: (
        x.reshape(3, 2)[INDEX % 3] + x.at[INDEX + 2].get(mode="fill", fill_value=1)[:, None]
    ),
    "scatter": lambda x: x.at[INDEX[2:]].set(2 * x[:3]),
    "scatter-add": lambda x: x.at[INDEX].add(x[1:]),
    "dynamic_slice": lambda x: lax.dynamic_slice(x, (np.int64(5),), (3,)),
    "dynamic_update_slice": lambda x: lax.dynamic_update_slice(x, 3 * x[:2], (np.int64(3),)),
    "copy": jnp.copy,
    "device_put": jax.device_put,
    "iota": lambda x: x * lax.iota(float, 6),
    "dot_general": lambda x: jnp.einsum("ij,ik->ikj", x.reshape(2, 3), square(x)) @ np.arange(3.0),
    "reduce_sum": lambda x: x.reshape(2, 3).sum(axis=0),
    "reduce_prod": lambda x: x.reshape(2, 3).prod(axis=1),
    "reduce_max": lambda x: x.reshape(2, 3).max(axis=1),
    "reduce_min": lambda x: x.reshape(2, 3).min(axis=0),
    "reduce_and": lambda x: (x.reshape(2, 3) > 0.3).all(axis=0),
    "reduce_or": lambda x: (x.reshape(2, 3) > 0.7).any(axis=0),
    "argmax": lambda x: x.reshape(2, 3).argmax(axis=1),
    "cumsum": lambda x: (
        lax.cumsum(jnp.tile(x, 12), reverse=True)[::9] + jnp.cumsum(jnp.append(x, x[:2]))
    ),
    "cumprod": lambda x: jnp.cumprod(x.reshape(2, 3), axis=1),
    "cumlogsumexp": lax.cumlogsumexp,
    "cholesky": lambda x: jnp.linalg.cholesky(square(x)),
    "triangular_solve": lambda x: lax.linalg.triangular_solve(square(x), x.reshape(3, 2)),
    "add_any": jax.grad(lambda x: jnp.sum(x * jnp.sin(x))),
    "betaln": lambda x: special.betaln(x, 3 * x[::-1]),
    "logaddexp": lambda x: jnp.logaddexp(x, 3 * x[::-1]) + jnp.logaddexp(x, 0.0),
    "log_ndtr": lambda x: special.log_ndtr(3 - 9 * x),
    "ndtr": special.ndtr,
    "xlogy": lambda x: special.xlogy(x, x[::-1]),
    "xlog1py": lambda x: special.xlog1py(x, x[::-1]),
}
# Only some versions of JAX have these, and `test_translation` reaches them there.
OF_OTHER_VERSIONS = {"polynomial", "log2", "one_minus_square"}


def test_the_cases_cover_every_primitive():
    assert {*primitives.IN_NUMPY, *translation._FORMULAS} - OF_OTHER_VERSIONS <= set(CASES)


def test_every_primitive_agrees_with_jax_at_random_points():
    points = np.random.default_rng(0).uniform(0.05, 0.95, (25, 6))

    def all_cases(x):
        return {name: function(x) for name, function in CASES.items()}

    with double_precision():
        expected = jax.tree.map(np.asarray, jax.jit(jax.vmap(all_cases))(points))
        tape = Tape.of(all_cases, points[0])
        by_numpy = [tape([x]) for x in points]
    slots, translated = Translation(tape, graph := Graph()), 0
    slots.known[0] = graph.variable((6,))
    given = dict.fromkeys(batches_in(slots.known[0]), points)
    for name, values in expected.items():
        np.testing.assert_allclose([x[name] for x in by_numpy], values, 1e-6, 1e-12, err_msg=name)
        try:
            (found,) = graph.evaluate([slots[tape.outputs[name]]], given, len(points))
        except Untranslatable:
            continue
        np.testing.assert_allclose(found, values, 1e-6, 1e-12, err_msg=name)
        translated += 1
    assert translated > 0.85 * len(CASES)


def model_with(function, is_sampled):
    def model():
        x = sample("x", dist.Beta(9, 9).expand([6]))
        w = sample("w", dist.Normal().expand([2]))
        shift = jnp.ravel(function(x if is_sampled else jnp.linspace(0.1, 0.9, 6)))
        mean = np.linspace(1, 2, 2 * len(shift)).reshape(-1, 2) @ w + shift
        # With a scale of 1, an error in this site's own division would undo one in the shift's.
        sample("y", dist.Normal(mean, 0.5), obs=np.zeros(len(shift)))

    return model


def plant(monkeypatch, name, is_sampled):
    """Returns a list that the wrong primitive adds to whenever it is used."""
    run, translate, uses = TapeStep.run, Translation._translate, []

    def wrong_run(step, operands):
        results = run(step, operands)
        if step.name != name:
            return results
        uses.append(step)
        return [
            np.asarray(~x if x.dtype == bool else x + (x.dtype.kind != "f" or 0.01), x.dtype)
            for x in results
        ]

    def wrong_translation(slots, step):
        result = translate(slots, step)
        if step.name != name:
            return result
        uses.append(step)
        apply, is_logical = slots.graph.apply, step.types[0].dtype == bool
        parts = result if isinstance(result, list) else [result]
        return [apply("sub", 1.0, x) if is_logical else apply("add", x, 0.01) for x in parts]

    if is_sampled:
        monkeypatch.setattr(Translation, "_translate", wrong_translation)
    else:
        monkeypatch.setattr(TapeStep, "run", wrong_run)
    return uses


@pytest.mark.parametrize(
    "name",
    [x if x in ("cumsum", "erf") else pytest.param(x, marks=pytest.mark.slow) for x in CASES],
)
@pytest.mark.filterwarnings("ignore:The model looks up entry")
def test_a_planted_error_in_any_primitive_is_caught(name):
    for is_sampled in (False, True):
        with pytest.MonkeyPatch.context() as monkeypatch:
            uses, model = plant(monkeypatch, name, is_sampled), model_with(CASES[name], is_sampled)
            reason = bs.explain(model).reason
        # Some primitives are never translated, and some versions of JAX use others here.
        assert uses or name not in ("cumsum", "erf")
        assert not uses or "was not read correctly" in reason


def test_an_index_that_is_off_by_one_is_caught(monkeypatch):
    model, addressed = model_with(lambda x: x[INDEX], True), primitives.addressed
    assert bs.explain(model).recognised

    def off_by_one(shape, *others):
        places, is_inside = addressed(shape, *others)
        return np.maximum(places - 1, 0), is_inside

    monkeypatch.setattr(primitives, "addressed", off_by_one)
    assert "Site 'y' was not read correctly" in bs.explain(model).reason
