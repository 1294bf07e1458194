import pytest

from tests.differential.rigs import reseed


@pytest.fixture
def rng():
    return reseed()
