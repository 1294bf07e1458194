import os

import pytest
from hypothesis import settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=50)
settings.register_profile("long", deadline=None, max_examples=2000)
settings.load_profile("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and "slow" not in item.config.option.markexpr:
        pytest.skip("runs with -m slow")
