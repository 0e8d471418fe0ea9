"""What a notebook shows: it asks the last value of a cell for `_repr_html_`."""

import base64
import io
from pathlib import Path
from xml.etree import ElementTree

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import jaxpend as jp

PENDULUM = jp.systems.pendulum()
STORED = sorted(Path(__file__).parent.glob("io/stored/format1/*.nc"))
MARKUP = '<script>alert("&")</script>'


def assert_shows_its_text_as_a_table(value):
    table = ElementTree.fromstring(value._repr_html_())
    assert table.tag == "table" and len(table.findall("tbody/tr")) >= 2
    assert " ".join(table.itertext()).split() == repr(value).split()


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.stem)
def test_a_result_shows_its_summary_as_a_table(path):
    assert_shows_its_text_as_a_table(jp.load(path))


def test_so_do_controllers_equilibria_and_matrices():
    assert_shows_its_text_as_a_table(jp.lqr(PENDULUM))
    assert_shows_its_text_as_a_table(jp.Controller(lambda t, q, v: -v, rate=10))
    assert_shows_its_text_as_a_table(jp.equilibria(PENDULUM))
    assert_shows_its_text_as_a_table(jp.linearize(PENDULUM, [0.0]))


def test_a_motion_plays_inline_in_real_time_and_names_stay_text(tmp_path):
    system = jp.System(
        lambda q, v, t, p: v[0] ** 2 / 2 + 10 * jnp.cos(q[0]),
        "theta",
        name=MARKUP,
        points=lambda q, t, p: jnp.array([[0, 0], [jnp.sin(q[0]), -jnp.cos(q[0])]]),
    )
    run = jp.simulate(system, [2.0], t=np.linspace(0, 0.4, 21))
    assert_shows_its_text_as_a_table(run)
    tag = ElementTree.fromstring(run.animate()._repr_html_() + "</img>")
    assert MARKUP in tag.get("alt") and len(tag) == 0
    kind, _, content = tag.get("src").partition(",")
    assert kind == "data:image/gif;base64"
    with Image.open(io.BytesIO(base64.b64decode(content))) as film:
        assert film.n_frames * film.info["duration"] == pytest.approx(400, abs=50)
    run.animate().save(tmp_path / "swing.gif")
    assert (tmp_path / "swing.gif").read_bytes() == base64.b64decode(content)


def test_what_cannot_be_animated_says_why():
    bare = jp.System(lambda q, v, t, p: v[0] ** 2 / 2, "x")
    with pytest.raises(jp.Error, match="Give it points"):
        jp.simulate(bare, [0.0], t=[0, 1]).animate()
    with pytest.raises(jp.Error, match="under jit"):
        jax.eval_shape(lambda q: jp.simulate(PENDULUM, q, t=[0, 1]).animate(), jnp.ones(1))
