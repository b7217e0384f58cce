"""How good a model is on labelled rows, and how its inputs drift."""
