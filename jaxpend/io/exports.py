"""A result's table as a CSV file."""

import csv
from pathlib import Path

from jaxpend.results.declaration import Declared


def write_csv(result: Declared, path: Path) -> None:
    """Write the table under one row of headings, with every digit."""
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        for k, block in enumerate(result._columns()):
            if k == 0:  # a spreadsheet would run a cell that starts like a formula
                writer.writerow("'" * (name.lstrip()[:1] in "=+-@") + name for name, _ in block)
            writer.writerows(zip(*(column.tolist() for _, column in block), strict=True))
