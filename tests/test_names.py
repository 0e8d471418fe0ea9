import ast
from collections import Counter
from pathlib import Path

import jaxpend


def test_a_class_name_means_one_thing():
    """The controllers have a vocabulary of their own."""
    root = Path(jaxpend.__file__).parent
    files = (x for x in root.rglob("*.py") if root / "control" not in x.parents)
    nodes = (node for x in files for node in ast.parse(x.read_bytes()).body)
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
