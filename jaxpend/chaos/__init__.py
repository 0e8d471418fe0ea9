"""Maps of the motion over a plane of starts, Lyapunov spectra, sections and bifurcations."""
