"""From labelled rows to a version: ingestion, fitting, search, calibration and the gate."""
