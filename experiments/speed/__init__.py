"""The parts of `experiments.benchmark`. Each has `run(small)`, which prints its tables."""
