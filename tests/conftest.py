import os
import shutil
import tempfile

# These networks are tiny, so compiling them takes far longer than running them.
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
# Each core has a worker, and an idle OpenBLAS thread would spin on the other worker's core.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["HF_HUB_OFFLINE"] = "1"

import hypothesis
import numpy as np
import pytest
import submitit  # noqa: F401  Its import closes log streams, which must not be a test's capture.
from helpers import make_small_flags, make_stripes
from PIL import Image

from ssl_cotrain.cli import main
from ssl_cotrain.pipeline.runtime import release_compiled_programs

hypothesis.settings.register_profile(
    "quick", max_examples=25, deadline=None, derandomize=True, database=None
)
hypothesis.settings.load_profile("quick")


def pytest_configure(config):
    # The workers inherit one cache, and share what they compile.
    if not hasattr(config, "workerinput"):
        cache = os.environ["SSL_COTRAIN_CACHE"] = tempfile.mkdtemp()
        config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))


@pytest.fixture(autouse=True)
def limit_memory_maps():
    """Tests also compile outside of runs, which do this themselves."""
    release_compiled_programs()


@pytest.fixture
def run_cli(capsys):
    """Runs the command line in this process. Returns its standard output and error."""

    def run_command(*arguments, status=0):
        actual_status = main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        assert actual_status == status, err
        return out, err

    return run_command


@pytest.fixture
def get_cli_error(run_cli):
    """Returns the message of a command that must exit with status 2."""
    return lambda *arguments: run_cli(*arguments, status=2)[1].rpartition("error: ")[2]


@pytest.fixture(scope="session")
def npz_path(tmp_path_factory):
    """Three classes, with 12 labels, 108 unlabelled images and 60 for testing."""
    (x, y), (x_test, y_test) = make_stripes(120), make_stripes(60, seed=1)
    path = tmp_path_factory.mktemp("data") / "stripes.npz"
    np.savez(
        path, x_train=x, y_train=np.where(np.arange(120) < 12, y, -1), x_test=x_test, y_test=y_test
    )
    return path


@pytest.fixture(scope="session")
def trained_workdir(npz_path, tmp_path_factory):
    """A finished run of `default`. Tests must not change it."""
    workdir = tmp_path_factory.mktemp("trained")
    assert main(["train", str(npz_path), f"--workdir={workdir}", *make_small_flags()]) == 0
    return workdir


@pytest.fixture
def photo_directory(tmp_path):
    """Four images in each of `a/`, `b/` and `c/`, and 48 in `unlabelled/`. A name ends in its class."""
    for index, (image, label) in enumerate(zip(*make_stripes(60), strict=True)):
        directory = tmp_path / "photos" / ("abc"[label] if index < 12 else "unlabelled")
        directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(directory / f"{index}{'abc'[label]}.png")
    return tmp_path / "photos"
