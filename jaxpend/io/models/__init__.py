"""Model files: a system in TOML, with formulas in place of code."""
