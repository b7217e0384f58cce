"""Θ, forward and back propagation, targets and cost."""
