"""Robots whose links can collide. Each reach is worked out by hand."""

import pytest

import jaxpend as jp
from jaxpend.cli import main
from tests.io.robots import RIG_URDF

BALL = '<geom name="bob" size="0.05" pos="0 0 0.5"/>'
PENDULUM = f"""<mujoco><worldbody><geom name="floor" type="plane" size="1 1 1"/>
<body name="arm" pos="0 0 0.54"><joint name="a" axis="0 1 0"/>{BALL}</body></worldbody></mujoco>"""
ROD = '<joint axis="0 1 0"/><geom type="capsule" fromto="0 0 0 0 0 1" size="0.01"/>'
CHAIN = f"""<mujoco><worldbody><geom type="plane" size="1 1 1" pos="0 0 -3.005" contype="2"/>
<body name="one">{ROD}<body pos="0 .1 1">{ROD}<body name="three" pos="0 .1 1">{ROD}
</body></body></body></worldbody></mujoco>"""
TETRAHEDRON = "v 0 0 0\nv .6 0 0\nv 0 .1 0\nv 0 0 .1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"
MESH = PENDULUM.replace(BALL, '<geom size=".01"/><geom type="mesh" mesh="bob" mass="0"/>').replace(
    "<worldbody>", '<asset><mesh name="bob" file="bob.obj"/></asset><worldbody>'
)


def table(top):
    """The rig's bob, of radius 0.05, comes down to z = 0.45."""
    box = f'<origin xyz="0 0 {top - 0.1}"/><geometry><box size="2 2 0.2"/></geometry>'
    ball = '<collision><geometry><sphere radius="0.05"/></geometry></collision>'
    text = RIG_URDF.replace("</visual>", f"</visual><collision>{box}</collision>")
    return text.replace('<link name="bob">', f'<link name="bob">{ball}')


@pytest.fixture
def saved(tmp_path):
    def of(text):
        (tmp_path / "bob.obj").write_text(TETRAHEDRON)
        (tmp_path / "bad.obj").write_text("solid")
        (path := tmp_path / "rig.xml").write_text(text)
        return path

    return of


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PENDULUM, "line 2: body 'arm': geom 'floor' collides with geom 'bob' at a = -?[23]"),
        (PENDULUM.replace("0.54", "-1"), "'floor' collides"),
        (PENDULUM.replace('axis="0 1 0"', 'type="slide"'), "'floor' collides"),
        (CHAIN, "the plane of 'world' collides with the capsule of 'three'"),
        (CHAIN.replace("-3.005", "-4").replace(".1 1", "0 1"), "'one' collides with .* of 'three'"),
        (MESH, "the mesh of 'arm'"),
        (table(0.46), "line 15: link 'bob': the box of 'base' collides with the sphere of 'bob'"),
        (table(0).replace("2 2 0.2", "2 2 0,2"), "line 4: box.*decimal mark.*shapes unread"),
    ],
    ids=["floor", "buried", "slide", "stretched", "itself", "mesh", "urdf", "unreadable"],
)
def test_links_that_can_collide_are_refused_by_name(saved, text, message):
    with pytest.raises(jp.Error, match=message + '.*collisions="ignore"'):
        jp.load_model(saved(text))


@pytest.mark.parametrize(
    "text",
    [
        PENDULUM.replace("0.54", "0.55"),
        PENDULUM.replace('name="a"', 'name="a" range="-165 165"'),
        PENDULUM.replace('name="bob"', 'contype="0" conaffinity="0"'),
        PENDULUM.replace("<worldbody>", '<option><flag contact="disable"/></option><worldbody>'),
        PENDULUM.replace(
            "</mujoco>", '<contact><exclude body1="world" body2="arm"/></contact></mujoco>'
        ),
        PENDULUM.replace('type="plane" size="1 1 1"', 'size="0.48" pos="0 0 0.54"'),
        MESH.replace("bob.obj", "bad.obj"),
        table(0.44),
    ],
    ids=["flush", "limits", "filter", "disabled", "excluded", "bearing", "bad mesh", "urdf"],
)
def test_shapes_that_never_meet_load(saved, text):
    assert jp.load_model(saved(text)).coords


@pytest.mark.slow
def test_collisions_can_be_ignored_and_a_stored_result_needs_no_option(saved, tmp_path):
    path, stored = saved(PENDULUM), tmp_path / "run.nc"
    for flags, code in (([], 2), (["--collisions", "ignore"], 0)):
        with pytest.raises(SystemExit) as stop:
            main(["simulate", str(path), "-o", str(stored), *flags])
        assert stop.value.code == code
    assert jp.load(stored).system.params == jp.load_model(path, collisions="ignore").params
