"""Skip a test when a program or a data set that it needs is missing."""

import shutil

import pytest

from tests.helpers.constants import ROOT


def get_shared_path(relative_path):
    """Return the path of a public data file, or skip the test if the file is missing."""
    path = ROOT.parent / "shared" / "data" / relative_path
    if not path.exists():
        pytest.skip(f"the public test data {relative_path} is not beside this checkout")
    return path


def require_executable(program):
    """Return the path of `program`, or skip the test if it is not installed."""
    path = shutil.which(program)
    if path is None:
        pytest.skip(f"this needs {program}")
    return path
