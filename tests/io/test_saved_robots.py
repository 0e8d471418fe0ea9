"""URDF and MJCF as people save them and mistype them."""

import pytest

import jaxpend as jp
from tests.io.robots import CART_MJCF, RIG_URDF


@pytest.fixture
def load(tmp_path):
    def of(text, encoding="utf-8"):
        (path := tmp_path / "rig.xml").write_text(text, encoding)
        return jp.load_model(path)

    return of


@pytest.mark.parametrize(
    ("declared", "saved", "name"),
    [("GBK", "gbk", "关节"), ("ISO-8859-2", "latin2", "łokieć"), ("ISO-8859-1", "utf-8", "épaule")],
)
def test_names_keep_their_letters_in_any_declared_encoding(load, declared, saved, name):
    text = RIG_URDF.replace("?>", f' encoding="{declared}"?>').replace("elbow", name)
    assert load(text, saved).coords == (name, "shoulder")


def test_a_typeset_minus_and_the_end_of_a_dos_file_are_read(load):
    assert load(RIG_URDF.replace("0.15", "−0.15") + "\x1a").params["com_z_upper"] == -0.15


def test_an_included_file_may_come_from_windows_or_from_a_page(load, tmp_path):
    head, tail = CART_MJCF.split("<actuator>")
    (tmp_path / "parts").mkdir()
    text = "<mujoco><actuator>" + tail.replace("motor ", "motor\u00a0")
    (tmp_path / "parts" / "drive.xml").write_text(text, "utf-8")
    assert load(head + r'<include file="parts\drive.xml"/></mujoco>').inputs == ("u_x",)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("inertial>", "intertial>", "line 6: intertial.*Write <inertial>"),
        ("<axis", "<Axis", "line 19.*Write <axis>"),
        ("iyy=", "Iyy=", "line 9.*'Iyy'. Write 'iyy'"),
        ("rpy=", "ryp=", "line 23.*Write 'rpy'"),
        ("damping=", "dampening=", "Write 'damping'"),
        ('"elbow"', '"shoulder"', "line 22: joint 'shoulder': an earlier joint has this name"),
        ('"rig"', '"R&D rig"', "line 3: this is not valid XML at.*rig.*&amp;"),
        (RIG_URDF, "", "is empty"),
        (RIG_URDF, "<!DOCTYPE html><html lang=en>", "is a web page"),
    ],
    ids=lambda x: x[:12],
)
def test_a_slip_is_refused_by_name(load, old, new, message):
    with pytest.raises(jp.Error, match=message):
        load(RIG_URDF.replace(old, new))


def test_the_additions_of_other_programs_are_passed_over(load):
    text = RIG_URDF.replace("<dynamics", '<safety_controller/><dynamics D="1" damping_factor="2"')
    assert load(text).params["damping_shoulder"] == 0.01
