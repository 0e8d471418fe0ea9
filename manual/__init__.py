"""The programs that make the manual's generated parts. `make manual` runs them."""

from pathlib import Path

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
