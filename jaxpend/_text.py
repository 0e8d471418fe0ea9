"""Text for a stream whose encoding lacks some of its characters."""

import sys

# What the summaries use. Any other character is written as its escape, so that none is lost.
_IN_ASCII = {
    "…": "...",
    "±": "+/-",
    "×": "x",
    "·": "*",
    "−": "-",
    "–": "-",
    "→": "->",
    "←": "<-",
    "≤": "<=",
    "≥": ">=",
    "≈": "~",
    "°": " deg",
    "²": "^2",
    "³": "^3",
    "é": "e",
    "π": "pi",
    "λ": "lambda",
    "ω": "omega",
    "ζ": "zeta",
    "\N{COMBINING DOT ABOVE}": "_dot",
    "\N{COMBINING DIAERESIS}": "_ddot",
}


def in_ascii(text: str) -> str:
    return text.translate(str.maketrans(_IN_ASCII)).encode("ascii", "backslashreplace").decode()


def printable(text: str) -> str:
    """Return `text` with what standard output cannot encode spelled in ASCII."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text.translate(
        {ord(x): in_ascii(x) for x in set(text) if not x.encode(encoding, "ignore")}
    )
