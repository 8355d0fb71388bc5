import numpy as np
import pytest
from helpers import make_stripes
from PIL import Image

from ssl_cotrain import UserError
from ssl_cotrain.data import tfds as tfds_source

X, Y = make_stripes(12)


@pytest.fixture(scope="module")
def builder_class():
    """Registers `tfds:local_stripes`, whose images have no declared size."""
    import tensorflow_datasets as tfds

    class LocalStripes(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {
                "image": tfds.features.Image(),
                "label": tfds.features.ClassLabel(names=list("abc")),
            }
            return tfds.core.DatasetInfo(
                builder=self,
                features=tfds.features.FeaturesDict(features),
                supervised_keys=("image", "label"),
            )

        def _split_generators(self, _):
            counts = {"train": 12, "test": 6, "extra": 2}
            return {split: self._generate_examples(count) for split, count in counts.items()}

        def _generate_examples(self, count):
            for index in range(count):
                yield index, {"image": Image.fromarray(X[index]).convert("RGB"), "label": Y[index]}

    return LocalStripes


@pytest.fixture
def prepare_stripes(builder_class, tmp_path, monkeypatch):
    # The library reads TFDS_DATA_DIR only when it is imported.
    monkeypatch.setattr("tensorflow_datasets.core.constants.DATA_DIR", str(tmp_path))
    return lambda file_format: builder_class(file_format=file_format).download_and_prepare()


@pytest.mark.parametrize("file_format", ["array_record", "parquet"])
def test_images_are_read_at_their_own_size(prepare_stripes, load_run, file_format):
    prepare_stripes(file_format)
    data = load_run("tfds:local_stripes")
    train = data.dataset.train
    actual = dict(
        zip(map(np.ndarray.tobytes, train.values[..., 0]), train.class_names, strict=True)
    )
    assert actual == {image.tobytes(): "abc"[label] for image, label in zip(X, Y, strict=True)}
    assert len(data.dataset.test.ids) == 6
    assert data.ignored == {tfds_source.UNUSED_SPLITS: ["extra"]}


def test_platform_without_array_record_gets_a_message(prepare_stripes, load_run, monkeypatch):
    prepare_stripes("array_record")
    monkeypatch.setattr(tfds_source, "_has_array_record", lambda: False)
    with pytest.raises(UserError, match="not installed on this platform"):
        load_run("tfds:local_stripes")


def test_unknown_data_set_is_rejected(load_run):
    with pytest.raises(UserError, match="tfds:no_such_set"):
        load_run("tfds:no_such_set")
