"""The column profile, and Arrow batches to numeric blocks."""
