import pytest

from experiments import replay_multiarm as replay

WINDOW_ERRORS = {
    "single": (0.088, 0.138, 0.261),
    "double": (0.101, 0.122, 0.189),
    "triple": (0.109, 0.139, 0.135),
}


@pytest.mark.parametrize("name", WINDOW_ERRORS)
def test_published_parameters_reproduce_the_recordings(data, name):
    system, runs = replay.published_system(name), replay.recorded_angles(data, name)
    errors = [replay.window_error(*replay.predict(system, runs, s)) for s in replay.WINDOWS[name]]
    assert errors == pytest.approx(WINDOW_ERRORS[name], abs=6e-4)


def test_diffrax_reproduces_the_double_pendulum_recording(data):
    system, runs = replay.published_system("double"), replay.recorded_angles(data, "double")
    error = replay.window_error(*replay.predict(system, runs, 2.0, "diffrax"))
    assert error == pytest.approx(WINDOW_ERRORS["double"][-1], abs=6e-4)
