"""Directory trees as people keep and publish them."""

import collections
import random
import shutil
import unicodedata
from pathlib import Path

import pytest

from ssl_cotrain import UserError
from ssl_cotrain.data.description import describe_data


@pytest.mark.parametrize(
    ("train", "validation", "test"),
    [
        ("train/{}", "val/{}", "test/{}"),
        ("Training/{}", "valid/{}", "Testing/{}"),
        ("train_set/{}", "Validation Data/{}", "testSet/{}"),
        ("labeled/{}", "dev/{}", "holdout/{}"),
        ("{}", "val/{}", "test/{}"),
        ("seg_train/seg_train/{}", "seg_val/seg_val/{}", "seg_test/seg_test/{}"),
        ("pets/train2017/{}", "pets/val2017/{}", "pets/test2017/{}"),
        ("train/images/{}", "val/images/{}", "test/images/{}"),
        ("{}/train", "{}/val", "{}/test"),
    ],
)
def test_split_directories_are_no_classes(write_images, load_roles, train, validation, test):
    expected = {}
    for name in ("cat", "dog"):
        for pattern, prefix in ((train, ""), (validation, "validation "), (test, "test ")):
            expected[f"{pattern.format(name)}/0.png"] = prefix + name
    write_images("data", expected)
    assert load_roles() == expected


@pytest.mark.parametrize(
    "name",
    [
        "unlabel",
        "unlabelled_images",
        "unlabeled data",
        "_unlabelled",
        "Unsorted",
        "not_sorted",
        "to_label",
        "no-labels",
    ],
)
def test_pool_directories_are_no_classes(write_images, load_roles, name):
    expected = {"cat/0.png": "cat", "dog/0.png": "dog", f"{name}/deep/0.png": "pool"}
    write_images("data", expected)
    assert load_roles() == expected


@pytest.mark.parametrize(
    "name", ["test", "Training", "pool", "unknown", "NA", "images", "new_images"]
)
def test_ambiguous_directory_is_rejected_until_classes_settle_it(write_images, load_roles, name):
    write_images("data", f"cat/0.png dog/0.png {name}/0.png")
    with pytest.raises(UserError, match=f"{name} may be a class.*--classes"):
        load_roles()
    assert load_roles(classes=("cat", "dog", name))[f"{name}/0.png"] == name
    assert load_roles(classes=("cat", "dog")).get(f"{name}/0.png", "pool") == "pool"


@pytest.mark.parametrize(
    "names", ["car train", "valid invalid", "train_station test_tube", "blank empty"]
)
@pytest.mark.parametrize("split", ["", "train/"])
def test_classes_that_resemble_splits_stay_classes(write_images, load_roles, names, split):
    expected = {f"{split}{name}/0.png": name for name in names.split()}
    write_images("data", expected)
    assert load_roles() == expected


def test_classes_option_confirms_a_pool_name(write_images, load_roles):
    write_images("data", "sorted/0.png unsorted/0.png")
    assert load_roles(classes=("sorted", "unsorted"))["unsorted/0.png"] == "unsorted"


def test_directory_outside_classes_is_rejected(write_images, load_run):
    write_images("data", "cat/0.png dog/0.png horse/0.png")
    with pytest.raises(UserError, match="'horse' is not among --classes"):
        load_run(classes=("cat", "dog"))


def test_directory_that_repeats_the_classes_is_rejected(write_images, load_run):
    write_images("data", "cat/0.png dog/0.png final/cat/0.png")
    with pytest.raises(UserError, match="final holds the classes beside it"):
        load_run()


def test_other_directory_beside_train_is_rejected(write_images, load_run):
    write_images("data", "train/cat/0.png train/dog/0.png extra/0.png")
    with pytest.raises(UserError, match="Move or rename: extra"):
        load_run()


def test_validation_set_is_the_test_set_if_there_is_no_other(write_images, load_roles):
    write_images("data", "train/cat/0.png train/dog/0.png val/cat/0.png test/0.png")
    assert load_roles()["val/cat/0.png"] == "test cat"


@pytest.mark.parametrize(
    ("train_name", "test_name"),
    [
        ("dog", "Dog"),
        ("01", "1"),
        ("café", unicodedata.normalize("NFD", "café")),
        ("a b", "a\xa0b "),
    ],
)
def test_held_out_class_may_be_spelled_differently(write_images, load_roles, train_name, test_name):
    write_images(
        "data", [f"train/{train_name}/0.png", "train/other/0.png", f"test/{test_name}/0.png"]
    )
    assert load_roles()[f"test/{test_name}/0.png"] == f"test {train_name}"


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("val/images/0.png", "shares no class.*images"),
        ("test/cat/0.png test/dogs/0.png", "Did you mean 'dog'"),
    ],
)
def test_held_out_set_of_other_classes_is_rejected(write_images, load_run, names, cause):
    write_images("data", f"train/cat/0.png train/dog/0.png {names}")
    with pytest.raises(UserError, match=cause):
        load_run()


@pytest.mark.parametrize(("name", "cause"), [("images/0.png", "images"), ("0.png", "no labels")])
def test_separate_test_set_without_classes_is_rejected(write_images, load_run, name, cause):
    write_images(".", f"data/cat/0.png data/dog/0.png other/{name}")
    with pytest.raises(UserError, match=cause):
        load_run(test="other")


def test_image_under_two_classes_is_reported_by_name(write_images, load_roles, caplog):
    write_images("data", "cat/0.png dog/1.png")
    shutil.copy("data/cat/0.png", "data/dog/copy.png")
    assert load_roles() == {"cat/0.png": "cat", "dog/1.png": "dog", "dog/copy.png": "dog"}
    assert "cat/0.png as 'cat' = dog/copy.png as 'dog'" in caplog.text


def test_description_counts_what_was_used_and_ignored(write_images, load_run):
    write_images(
        "data", "train/cat/0.png train/dog/0.png unlabelled/0.png test/cat/0.png test/1.png"
    )
    Path("data/notes.txt").touch()
    lines = describe_data(load_run(classes=("cat", "dog", "horse"))).splitlines()
    assert {
        "Classes (labels): cat (1), dog (1), horse (0)",
        "Pool: 1 unlabelled images",
        "Test: 1 images",
        "Pixel range: 0 to 255",
        "Ignored 1 files that are not images: notes.txt.",
        "Ignored 1 held-out images without a label: test/1.png.",
    } <= set(lines)


DIRECTORY_NAMES = (
    *("cat", "dog") * 5,
    *("train", "Training", "test", "valid", "unlabelled", "labeled", "images", "site", ".hidden"),
)


def test_every_image_of_a_random_tree_is_accounted_for_once(write_images, load_run):
    accepted_count = 0
    for seed in range(60):
        rng, source = random.Random(seed), f"tree{seed}"
        roots = rng.sample(["", "train/", "test/", "valid/", "unlabelled/", "Training/"], 3)
        names = [
            rng.choice(roots)
            + "".join(f"{rng.choice(DIRECTORY_NAMES)}/" for _ in range(rng.choice([0, 1, 1, 1, 2])))
            + f"{index}{rng.choice(['.png'] * 5 + ['', '.dng'])}"
            for index in range(10)
        ]
        write_images(source, names)
        try:
            data = load_run(source, classes=rng.choice([(), ("cat", "dog", "site")]))
        except UserError:
            continue
        accepted_count += 1
        dataset = data.dataset
        counts = collections.Counter(
            [*dataset.train.ids[dataset.labeled_indices], *dataset.train.ids[dataset.pool_indices]]
        )
        for images in filter(None, (dataset.validation, dataset.test)):
            counts.update(images.ids)
        for entry in (entry for entries in data.ignored.values() for entry in entries):
            counts.update(name for name in names if f"{name}/".startswith(f"{entry}/"))
        assert counts == collections.Counter(names), seed
    assert accepted_count >= 15


def test_new_source_without_a_known_class_is_rejected(write_images, load_run):
    write_images(".", "data/cat/0.png data/dog/0.png more/north/0.png more/south/0.png")
    load_run(workdir="run")
    with pytest.raises(UserError, match=r"\(north, south\) is a known class"):
        load_run("more", start_from="run")
