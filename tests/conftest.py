import os

import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import providers

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=50)
settings.register_profile("long", deadline=None, max_examples=2000)
settings.load_profile("quick")
# Hypothesis also draws the literals of whatever modules happen to be imported, so that even a
# seeded test would depend on which tests ran before it in the same process.
providers._get_local_constants = lambda: providers._local_constants


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and "slow" not in item.config.option.markexpr:
        pytest.skip("runs with -m slow")
