"""Programs that some tests drive, and that `make` cannot install."""

import os
import shutil

import pytest


def require(program):
    """Return the program's path. Without it the test is skipped, except under `.ci/run`, which installs them all."""
    if not (path := shutil.which(program)):
        (pytest.fail if os.environ.get("REQUIRE_PROGRAMS") else pytest.skip)(f"this test needs {program} on the PATH")
    return path
