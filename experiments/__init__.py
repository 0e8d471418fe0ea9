"""Studies and benchmarks. Run each from the checkout as `python -m experiments.NAME`."""
