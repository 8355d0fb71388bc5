"""Loads data as a run does, without a model. `load_run` stores what `--from` reads."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ssl_cotrain
from ssl_cotrain.pipeline import data_loading
from ssl_cotrain.storage.atomic import write_json
from ssl_cotrain.storage.workdir import CONFIG_FILE, FORMAT_VERSION


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write_images():
    """Writes 4×4 images. Each has new content, a number that its first two pixels hold."""
    numbers = itertools.count(1)

    def write_files(directory, names):
        for name in names.split() if isinstance(names, str) else names:
            pixels = np.zeros((4, 4), np.uint8)
            pixels[0, :2] = divmod(next(numbers), 256)
            path = Path(directory, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(path, "PNG")

    return write_files


@pytest.fixture
def load_run():
    """Returns the loaded data. Keyword arguments are the config's `data.*` keys."""

    def load_and_store(source="data", start_from=None, workdir=None, shape=None, **values):
        overrides = {f"data.{key}": value for key, value in values.items()}
        config = ssl_cotrain.get_config("default", {"data.source": str(source), **overrides})
        request = data_loading.open_data(config, start_from and Path(start_from))
        data = data_loading.load_data(request, shape or request.get_native_shape())
        if workdir:
            entries = data_loading.write_data(data, Path(workdir))
            write_json(Path(workdir, CONFIG_FILE), {"format_version": FORMAT_VERSION, **entries})
        return data

    return load_and_store


@pytest.fixture
def load_roles(load_run):
    """Returns each image's role by id: a class, `pool`, or a held-out split with its class."""

    def load_and_describe(*arguments, **values):
        dataset = load_run(*arguments, **values).dataset
        ids, names = dataset.train.ids.tolist(), dataset.train.class_names
        roles = {ids[index]: names[index] for index in dataset.labeled_indices}
        roles |= {ids[index]: "pool" for index in dataset.pool_indices}
        for split in ("validation", "test"):
            if images := getattr(dataset, split):
                pairs = zip(images.ids.tolist(), images.class_names, strict=True)
                roles |= {image_id: f"{split} {name}" for image_id, name in pairs}
        return roles

    return load_and_describe
