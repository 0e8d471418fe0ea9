"""Equations as text, as LaTeX and as code."""

import os
from collections.abc import Callable
from pathlib import Path

from jaxpend._errors import InputError, check_choice
from jaxpend.io.atomic import check_folder, writing
from jaxpend.symbolic.form import MatrixForm
from jaxpend.symbolic.languages import c, latex, matlab, python, text, wolfram
from jaxpend.symbolic.languages.latex import for_a_notebook

__all__ = ["LANGUAGES", "SUFFIXES", "check_destination", "export", "for_a_notebook", "save"]

LANGUAGES: dict[str, Callable[[MatrixForm], str]] = {
    "text": text.write,
    "latex": latex.write,
    "c": c.write,
    "matlab": matlab.write,
    "octave": matlab.write,
    "wolfram": wolfram.write,
    "mathematica": wolfram.write,
    "numpy": python.write,
    "python": python.write,
}
SUFFIXES = {
    ".txt": "text",
    ".tex": "latex",
    ".c": "c",
    ".m": "matlab",
    ".wl": "wolfram",
    ".py": "numpy",
}


def export(equations: MatrixForm, language: str) -> str:
    check_choice("language", language := str(language).lower(), LANGUAGES)
    return LANGUAGES[language](equations)


def check_destination(path: str | os.PathLike[str]) -> Path:
    path = Path(path).expanduser()
    if path.suffix.lower() not in SUFFIXES or path.is_dir():
        raise InputError(
            f"{path}: name a file, whose suffix picks the language: {', '.join(SUFFIXES)}."
        )
    if path.suffix.lower() == ".m" and not matlab.NAME.fullmatch(path.stem):
        raise InputError(
            f"{path}: MATLAB calls a function by its file's name. Use letters, digits and _."
        )
    check_folder(path)
    return path


def save(equations: MatrixForm, path: str | os.PathLike[str]) -> None:
    path = check_destination(path)
    language = SUFFIXES[path.suffix.lower()]
    content = (
        matlab.write(equations, path.stem) if language == "matlab" else export(equations, language)
    )
    with writing(path) as new:
        new.write_text(
            latex.as_document(content) if language == "latex" else content, encoding="utf-8"
        )
