"""Settings and fixtures that every test shares."""

import os
from pathlib import Path

import pytest
from hypothesis import settings

# Before anything imports Prefect or botocore: no telemetry, no cloud metadata, no server of the user's.
os.environ.update(
    DO_NOT_TRACK="1",
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
    AWS_EC2_METADATA_DISABLED="true",
)
os.environ.pop("PREFECT_API_URL", None)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets that THETAPIPE_TEST_DATA names."""
    if not os.environ.get("THETAPIPE_TEST_DATA"):
        pytest.skip("THETAPIPE_TEST_DATA does not name the folder of public data sets")
    return Path(os.environ["THETAPIPE_TEST_DATA"])


pytest_plugins = ["store.sites", "postgres", "homes"]

#: These files take longest. They start first, so that no worker is left with one of them at the end.
SLOWEST = (
    "test_server",
    "test_browser",
    "test_public_data",
    "test_memory",
    "test_flows",
    "test_docs",
    "test_estimator",
)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: SLOWEST.index(item.path.stem) if item.path.stem in SLOWEST else len(SLOWEST))
