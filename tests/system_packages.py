"""For the tests that need what pip cannot install."""

import os

import pytest


def require(present, what):
    """Skip the test and say why, except in CI, which must have everything."""
    if not present:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"this test needs {what}")
