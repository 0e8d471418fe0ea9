"""The names in a model file, and which of them each formula may read."""

import graphlib
import unicodedata
from collections.abc import Iterable

from jaxpend._errors import unknown_name
from jaxpend.io.models.document import Document, Key
from jaxpend.mechanics.definition import RATE_SUFFIX
from jaxpend.mechanics.formulas import HIGHEST_POWER, Formula
from jaxpend.mechanics.model import CONSTANTS, TIME

MOST_NAMES = 2000
# What a name depends on. A formula may read up to some level.
FIXED, POSITION, RATE, STATE, INPUT = range(5)
_DEPENDS = {
    POSITION: "a coordinate or the time",
    RATE: "a rate",
    STATE: "a state",
    INPUT: "an input",
}
_HIGHEST_DEGREE = HIGHEST_POWER**2


class Names:
    def __init__(self, document: Document) -> None:
        self.document = document
        self.levels = dict.fromkeys(CONSTANTS, FIXED) | {TIME: POSITION}
        self.with_rates: set[str] = set()
        self.coords = self._declare(document.items(("coordinates",)), POSITION)
        self.levels |= {name + RATE_SUFFIX: RATE for name in self.coords}
        self.states = self._declare(document.items(("states",)), STATE)
        self.inputs = self._declare(document.items(("inputs",)), INPUT)
        self.params = self._declare(self._keys("parameters"), FIXED, in_key=True)
        named = self._declare(self._keys("expressions"), FIXED, in_key=True)
        self.expressions = self._in_order({x: document.formula(("expressions", x)) for x in named})
        degrees: dict[str, float] = {}
        for name, formula in self.expressions.items():
            self.levels[name] = self._level(("expressions", name), formula)
            powers = (x * degrees.get(self._base(k), 1) for k, x in formula.powers.items())
            degrees[name] = max(powers, default=1)
            if degrees[name] > _HIGHEST_DEGREE:
                cause = f"with the powers in what it reads, its own go past {_HIGHEST_DEGREE:,}."
                raise document.error(("expressions", name), cause)

    def _keys(self, table: str) -> list[Key]:
        return [(table, name) for name in self.document.get((table,), dict, {})]

    def _declare(self, keys: Iterable[Key], level: int, in_key: bool = False) -> tuple[str, ...]:
        names = []
        for key in keys:
            name = str(key[-1]) if in_key else self.document.get(key, str)
            if cause := self._fault(name):
                raise self.document.error(key, cause)
            self.levels[name] = level
            names.append(name)
        return tuple(names)

    def _fault(self, name: str) -> str | None:
        if len(self.levels) > MOST_NAMES:
            return f"a model may have {MOST_NAMES:,} names at most."
        if not name.isidentifier() or "π" in name:
            return f"{name[:40]!r} is no name. Use letters, digits and _, and begin with a letter."
        if (plain := unicodedata.normalize("NFKC", name)) != name:
            return f"write {name!r} as {plain!r}, which is how formulas read it."
        if name in self.levels:
            return f"the name {name!r} is taken. Choose another."
        if name.endswith(RATE_SUFFIX):
            return f"a name that ends in {RATE_SUFFIX} is a rate, and needs no definition."
        return None

    def _base(self, name: str) -> str:
        return name if name in self.levels else name.removesuffix(RATE_SUFFIX)

    def _in_order(self, formulas: dict[str, Formula]) -> dict[str, Formula]:
        reads = {k: sorted(formulas.keys() & map(self._base, x.names)) for k, x in formulas.items()}
        try:
            return {x: formulas[x] for x in graphlib.TopologicalSorter(reads).static_order()}
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]
            shown = " → ".join(cycle if len(cycle) < 8 else [*cycle[:5], "…", cycle[-1]])
            cause = f"it is defined by itself: {shown}. Break the cycle."
            raise self.document.error(("expressions", cycle[0]), cause) from None

    def _level(self, key: Key, formula: Formula, most: int = INPUT) -> int:
        highest = FIXED
        for name in sorted(formula.names):
            base = self._base(name)
            if base != name and base in self.expressions:
                if self.levels[base] > POSITION:
                    cause = f"{name} is not known, since {base} reads a rate, a state or an input."
                    raise self.document.error(key, cause)
                self.with_rates.add(base)
            elif name not in self.levels:
                raise self.document.error(key, unknown_name("name", name[:60], self.levels))
            if (level := self.levels.get(name, RATE)) > most:
                cure = " That acts in [forces] and [rates]." * (level >= STATE)
                cause = f"it reads {name}, but may not depend on {_DEPENDS[level]}.{cure}"
                raise self.document.error(key, cause)
            highest = max(highest, level)
        return highest

    def formula(self, key: Key, most: int) -> Formula:
        """Return the formula at a key, which may read names up to the level `most`."""
        formula = self.document.formula(key)
        self._level(key, formula, most)
        return formula
