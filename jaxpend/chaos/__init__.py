"""Chaos maps: one measure of the motion, over a plane of starts or parameters."""
