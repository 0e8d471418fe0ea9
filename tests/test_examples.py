"""Run the example in each docstring, and check that the public ones are complete."""

import doctest
import importlib
import inspect
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import jaxpend as jp

PACKAGE = Path(jp.__file__).parent
WITH_EXAMPLES = [
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(PACKAGE.rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


@pytest.mark.slow
@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_examples_print_what_they_show(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module, names = importlib.import_module(name), {"jp": jp, "np": np, "jnp": jnp}
    failed, tried = doctest.testmod(module, globs=names, optionflags=doctest.ELLIPSIS)
    assert tried and not failed


def test_public_docstrings_have_their_sections():
    lacking = {}
    for name in jp.__all__:
        thing = getattr(jp, name)
        needed = ["Examples:"] * inspect.isclass(thing)
        if inspect.isfunction(thing):
            signature = inspect.signature(thing)
            needed = ["Examples:", *["Args:", "Raises:"] * bool(signature.parameters)]
            needed += ["Returns:"] * (signature.return_annotation is not None)
        lacking[name] = [section for section in needed if section not in (thing.__doc__ or "")]
    assert not {name: sections for name, sections in lacking.items() if sections}
