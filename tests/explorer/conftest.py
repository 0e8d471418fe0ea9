import shlex

import pytest

from jaxpend.cli import main


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    """Run a copied command as a shell would split it, with more flags, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(command, *more):
        program, *words = shlex.split(command)
        assert program == "jaxpend"
        with pytest.raises(SystemExit) as stop:
            main([*words, *more])
        assert not stop.value.code

    return run
