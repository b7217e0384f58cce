"""Θ, forward and back propagation, targets and cost. docs/maths.md lists the function of each formula.

Read theta.py for Θ, then propagation.py, losses.py and cost.py. layer.py has the two matrix products that they
are built on, and block.py the rows that they take.
"""
