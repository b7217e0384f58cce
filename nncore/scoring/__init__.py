"""Scoring each row exactly once: plan, stage and publish."""
