"""The kernel engine: trace an ODE to a graph, compile that, and run batches on it."""
