"""The Diffrax engine: any JAX function, on any device, under any transform."""
