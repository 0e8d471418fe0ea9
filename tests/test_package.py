import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpend as jp

ROOT = Path(__file__).parents[1]


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT)


def test_every_export_resolves():
    assert all(getattr(jp, name) is not None for name in jp.__all__)


def test_help_does_not_import_jax():
    assert python("import sys, jaxpend.cli; print('jax' in sys.modules)").stdout == "False\n"


def test_without_x64_float32_runs_and_a_tight_tolerance_names_the_cure():
    done = python(
        "import jaxpend as jp\n"
        "s = jp.systems.pendulum(g=1)\n"
        "run = jp.simulate(s, [0.1], t=[0, 1], tol=1e-5)\n"
        "print(run.q.dtype, run.ok, round(float(run.q[-1, 0]), 4))\n"
        "jp.simulate(s, [0.1], t=[0, 1])"
    )
    assert done.stdout == "float32 True 0.0541\n"
    assert "call jp.enable_x64()" in done.stderr


def test_jax_sums_a_large_batch_of_products_correctly():
    """jax-ml/jax#39103: JAX 0.10.2 gets this wrong, without a warning."""
    rng = np.random.default_rng(0)
    M, v = rng.normal(size=(16385, 3, 3)), rng.normal(size=(16385, 3))
    got = jax.jit(jax.vmap(lambda M, v: jnp.sum((M @ v) ** 2)))(M, v)
    np.testing.assert_allclose(got, (np.einsum("bij,bj->bi", M, v) ** 2).sum(axis=1), rtol=1e-10)


PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_in_the_docs_run_and_succeed(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for model in re.findall(r"```toml\n(.*?)```", page.read_text(), flags=re.S):
        Path("spring.toml").write_text(model)
    for example in re.findall(r"```python\n(.*?)```", page.read_text(), flags=re.S):
        exec(example, names)
    results = [
        x
        for x in names.values()
        if isinstance(x, jp.Run | jp.ChaosMap | jp.Fit | jp.Plan | jp.Modes | jp.Spectrum)
    ]
    assert results and all(np.all(result.ok) for result in results)
