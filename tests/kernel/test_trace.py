import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import linalg, special

import jaxpend as jp
from jaxpend.kernel.graph import Graph
from jaxpend.kernel.simplify import simplify
from jaxpend.kernel.trace import trace
from tests.kernel.evaluation import interpret

TABLE = np.array([0.0, 1.0, 4.0, 2.0, -1.0])
SHEAR = np.array([[0.0, 2.0, 1.0], [1.0, 0.0, -1.0], [3.0, 1.0, 0.0]])


def definite(x):
    return jnp.outer(x, x) + jnp.diag(2 + x)


def running_sums(x):
    return lax.scan(lambda total, a: (total * 0.5 + jnp.sin(a), total * a), x[0], x, reverse=True)[
        1
    ]


FUNCTIONS = {
    "trigonometric": lambda x: jnp.sin(x) * jnp.cos(2 * x) + jnp.tan(x) + jnp.sinc(x),
    "inverse": lambda x: jnp.arcsin(x) + jnp.arccos(x) ** 2 + jnp.arctan(x) + jnp.arctan2(x, x[0]),
    "exponential": lambda x: (
        jnp.exp(x) + jnp.log(2 + x) + jnp.expm1(x) + jnp.log1p(x) + jnp.exp2(x)
    ),
    "hyperbolic": lambda x: (
        jnp.tanh(x) + jnp.sinh(x) * jnp.cosh(x) + jnp.arcsinh(x) + jnp.arctanh(x)
    ),
    "powers": lambda x: x**5 + x**-2 + (2 + x) ** -1.5 + (2 + x) ** x + 2.0**x + jnp.cbrt(x),
    "roots": lambda x: jnp.sqrt(2 + x) + lax.rsqrt(2 + x) + jnp.hypot(x, 1) + jnp.linalg.norm(x),
    "choices": lambda x: (
        jnp.where((x > 0) & ~(x > 0.5) | (x < -0.7), x, -(x**2)) + jnp.clip(x, -0.3, 0.4)
    ),
    "signs": lambda x: jnp.abs(x) * jnp.sign(x[0]) + jnp.maximum(x, x[1]) + jnp.heaviside(x, 0.5),
    "rounding": lambda x: (
        jnp.floor(3 * x) + jnp.ceil(3 * x) + jnp.round(4 * x) * x + jnp.mod(5 * x, 2)
    ),
    "activations": lambda x: (
        jax.nn.relu(x) + jax.nn.softplus(x) + jax.nn.sigmoid(x) + jax.nn.gelu(x)
    ),
    "softmax": lambda x: jax.nn.softmax(x) + special.logsumexp(x),
    "products": lambda x: SHEAR @ x + x @ definite(x) + jnp.einsum("i,ij,k->k", x, SHEAR, x),
    "geometry": lambda x: jnp.cross(x, x[::-1] ** 2) + jnp.trace(definite(x)) + jnp.kron(x, x)[2:5],
    "solve": lambda x: jnp.linalg.solve(SHEAR + jnp.outer(x, x[::-1]), x),
    "inverse matrix": lambda x: jnp.linalg.inv(definite(x)) * jnp.linalg.det(definite(x)),
    "cholesky": lambda x: linalg.cho_solve(linalg.cho_factor(definite(x)), x),
    "batched solve": lambda x: jax.vmap(jnp.linalg.solve)(
        jnp.stack([definite(x), SHEAR]), jnp.stack([x, x])
    ),
    "running": lambda x: jnp.cumsum(x) * jnp.cumprod(x) + lax.cummax(x, reverse=True) + jnp.prod(x),
    "reductions": lambda x: (
        x.max() * x.min() + x.mean() + x.std() + x[jnp.argmax(x)] + jnp.any(x > 0)
    ),
    "indexing": lambda x: x[np.array([2, 0, 0])] * x[-1] + jnp.roll(x, 1) + jnp.tile(x, 2)[::2],
    "updates": lambda x: x.at[1].set(x[0] ** 2).at[np.array([0, 0])].add(x[1:]) + jnp.pad(x[:1], 1),
    "shapes": lambda x: (
        jnp.tril(jnp.stack(jnp.split(jnp.repeat(x, 3), 3)).T).reshape(-1) * jnp.diff(x)[0]
    ),
    "lookup": lambda x: jnp.interp(x, np.linspace(-1, 1, 5), TABLE) + jnp.polyval(TABLE, x),
    "run-time index": lambda x: (
        x.at[(2 * x[0] + 1).astype(int)].add(1) * jnp.take(TABLE, (9 * x).astype(int), fill_value=7)
    ),
    "sort": lambda x: jnp.sort(x) * jnp.argsort(x),
    "nested": lambda x: jax.jit(jax.vmap(jax.checkpoint(lambda a: jnp.sum(jnp.sin(a * x)))))(x),
    "scan": running_sums,
    "loops": lambda x: lax.fori_loop(0, 3, lambda i, y: y + x[i] * jnp.cos(y), x),
    "while": lambda x: lax.while_loop(lambda c: c[0] < 2, lambda c: (c[0] + 1, c[1] * x), (0, x))[
        1
    ],
    "branches": lambda x: (
        lax.cond(x[0] > 0, jnp.sin, jnp.exp, x)
        + lax.switch((x[1] * 3).astype(int), [jnp.sin, jnp.cos, jnp.tanh], x)
    ),
    "other bases": lambda x: jnp.log2(2 + x) + jnp.log10(2 + x) + jnp.deg2rad(x) + 10**x,
    "constants": lambda x: x * special.gammaln(4.5),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_traced_function_and_its_derivatives_equal_jax(name):
    function = FUNCTIONS[name]

    def with_derivatives(x):
        reverse = jax.jacfwd if name == "while" else jax.grad
        second = jax.jacfwd(reverse(lambda x: jnp.sum(function(x) ** 2)))(x)
        return jnp.concatenate([jnp.ravel(function(x)), second.ravel()])

    graph = Graph()
    x = graph.inputs(3, varies=True)
    nodes = list(trace(graph, with_derivatives, x))
    simple, compiled = simplify(nodes), jax.jit(with_derivatives)
    for point in np.random.default_rng(1).uniform(-0.9, 0.9, (6, 3)):
        for form in (nodes, simple):
            got = interpret(form, zip(x, point, strict=True))
            np.testing.assert_allclose(got, compiled(point), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (special.gammaln, "'lgamma'"),
        (lambda x: jnp.real(jnp.exp(1j * x)), "complex128"),
        (lambda x: lax.while_loop(lambda y: y[0] < 9, lambda y: 2 * y, x), "'while'"),
        (
            lambda x: lax.scan(lambda y, _: (y * y, None), x, length=5000)[0],
            "'scan' has 5000 steps",
        ),
    ],
)
def test_what_cannot_be_traced_is_named(function, cause):
    graph = Graph()
    with pytest.raises(jp.Error, match=cause):
        trace(graph, function, graph.inputs(3, varies=True))
