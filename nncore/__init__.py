"""The engine of thetapipe: a plain library that never imports Prefect."""
