import re
from collections import Counter
from pathlib import Path

import jaxpend


def test_a_class_name_means_one_thing():
    """The controllers have a vocabulary of their own."""
    root = Path(jaxpend.__file__).parent
    files = (x for x in root.rglob("*.py") if root / "control" not in x.parents)
    names = Counter(y for x in files for y in re.findall(r"(?m)^class (\w+)", x.read_text("utf-8")))
    assert [name for name, count in names.items() if count > 1] == []
