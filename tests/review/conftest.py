import shutil

import pytest


@pytest.fixture
def workdir(trained_workdir, tmp_path):
    """A copy of a finished run. The true class of the image with id `i` is `i % 3`."""
    return shutil.copytree(trained_workdir, tmp_path / "run")
