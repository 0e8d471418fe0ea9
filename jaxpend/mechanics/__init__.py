"""`System` and the Euler–Lagrange equations, unbatched and pure."""
