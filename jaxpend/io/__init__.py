"""Stored results and exports."""
