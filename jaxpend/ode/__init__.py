"""A system with its input and its events as a hybrid ODE, which is all that an engine sees."""
