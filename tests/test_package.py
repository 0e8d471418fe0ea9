import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import jaxpend as jp

ROOT = Path(__file__).parents[1]


def python(code):
    """Run it as a user would, without the flags that make the other tests compile quickly."""
    environment = os.environ | {"XLA_FLAGS": ""}
    command = [sys.executable, "-c", code]
    return subprocess.run(command, capture_output=True, text=True, cwd=ROOT, env=environment)


def test_every_export_resolves():
    assert all(getattr(jp, name) is not None for name in jp.__all__)


def test_help_does_not_import_jax():
    assert python("import sys, jaxpend.cli; print('jax' in sys.modules)").stdout == "False\n"


def test_without_x64_a_run_is_in_float64_and_no_setting_changes():
    done = python(
        "import jax, jaxpend as jp\n"
        "run = jp.simulate(jp.systems.pendulum(g=1), [0.1], t=[0, 1000])\n"
        "print(run.q.dtype, run.ok, round(float(run.q[-1, 0]), 7), jax.config.jax_enable_x64)"
    )
    assert done.stdout == "float64 True 0.0939885 False\n", done.stderr


def test_jax_sums_a_large_batch_of_products_correctly():
    """jax-ml/jax#39103: JAX 0.10.2 gets this wrong, without a warning."""
    done = python(
        "import jax, numpy as np\n"
        "jax.config.update('jax_enable_x64', True)\n"
        "rng = np.random.default_rng(0)\n"
        "M, v = rng.normal(size=(16385, 3, 3)), rng.normal(size=(16385, 3))\n"
        "got = jax.jit(jax.vmap(lambda M, v: ((M @ v) ** 2).sum()))(M, v)\n"
        "expected = (np.einsum('bij,bj->bi', M, v) ** 2).sum(axis=1)\n"
        "np.testing.assert_allclose(got, expected, rtol=1e-10)"
    )
    assert done.returncode == 0, done.stderr


def test_bash_completes_commands_and_flags():
    if not shutil.which("bash"):
        pytest.skip("bash is not installed")
    script = """
        eval "$(jaxpend --show-completion bash)"
        completer=$(complete -p jaxpend | sed -E 's/.*-F ([^ ]+).*/\\1/')
        COMP_WORDS=(jaxpend sw) COMP_CWORD=1; $completer jaxpend; echo "${COMPREPLY[*]}"
        COMP_WORDS=(jaxpend map --hor) COMP_CWORD=2; $completer jaxpend; echo "${COMPREPLY[*]}"
    """
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    done = subprocess.run(
        ["bash", "-c", script], capture_output=True, text=True, env=os.environ | {"PATH": path}
    )
    assert done.stdout == "swing-up\n--horizon\n", done.stderr


def test_the_citation_names_this_version():
    assert f"\nversion: {jp.__version__}\n" in (ROOT / "CITATION.cff").read_text()


@pytest.mark.slow
def test_ctrl_c_ends_a_solve_on_diffrax():
    done = python(
        "import os, signal, threading, jaxpend as jp\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "run = lambda end: jp.simulate(jp.systems.pendulum(), 1, t=[0, end], engine='diffrax')\n"
        "run(1)\n"
        "threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()\n"
        "try: run(1e9)\n"
        "except KeyboardInterrupt: print(run(2e3).ok)"
    )
    assert done.stdout == "True\n", done.stderr
