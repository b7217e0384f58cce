"""Running under Prefect: its server, deployments, schedules and tasks."""
