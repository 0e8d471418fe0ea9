import shlex

import pytest

from jaxpend.cli import main


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    """Run a copied command as a shell would split it, at another size and with more flags."""
    monkeypatch.chdir(tmp_path)

    def run(command, size, *more):
        program, *words = shlex.split(command)
        assert program == "jaxpend"
        words[words.index("--size") + 1] = size
        with pytest.raises(SystemExit) as stop:
            main([*words, *more])
        assert not stop.value.code

    return run
