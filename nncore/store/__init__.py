"""Atomic writes, the Θ file format, the registry and score output."""
