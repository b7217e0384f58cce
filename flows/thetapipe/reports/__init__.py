"""What a run tells its owner: summaries, tables, plots and pages."""
