"""Labels follow image content from run to run."""

import collections
import dataclasses
import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT
from PIL import Image

from ssl_cotrain import UserError
from ssl_cotrain.data.label_store import LABEL_STORE_FILE, read_label_store, write_label_store
from ssl_cotrain.data.run_images import open_run_images
from ssl_cotrain.storage.atomic import write_json
from ssl_cotrain.storage.csv_table import write_csv

FIRST_ROLES = {
    "cat/0.png": "cat",
    "cat/1.png": "cat",
    "dog/0.png": "dog",
    "2.png": "pool",
    "3.png": "pool",
}
CLASSES = ("cat", "dog", "horse")


def write_labels(labels, path="labels.csv"):
    write_csv(Path(path), ("file", "label"), labels.items())
    return path


def write_answers(labels):
    write_csv(
        Path("answers.csv"),
        ("id", "label", "correct_label"),
        ((i, "cat", v) for i, v in labels.items()),
    )
    return "answers.csv"


@pytest.fixture
def first_run(write_images, load_run):
    write_images("data", FIRST_ROLES)
    load_run(workdir="first")


@pytest.fixture
def corrected_run(first_run, load_run):
    load_run(
        start_from="first",
        workdir="second",
        labels=write_labels({"cat/0.png": "dog", "2.png": "cat"}),
    )
    return FIRST_ROLES | {"cat/0.png": "dog", "2.png": "cat"}


def test_correction_holds_in_every_later_run(corrected_run, load_roles):
    Path("labels.csv").unlink()
    assert load_roles(start_from="second", workdir="third") == corrected_run
    assert load_roles(start_from="third") == corrected_run


def test_store_keeps_each_label_with_its_source_and_order(corrected_run):
    rows = json.loads(Path("second", LABEL_STORE_FILE).read_text())["labels"]
    old, new = (row for row in rows if row["id"] == "cat/0.png")
    assert [(row["label"], Path(row["source"]).name) for row in (old, new)] == [
        ("cat", "data"),
        ("dog", "labels.csv"),
    ]
    assert old["order"] < new["order"]


@pytest.mark.parametrize("relocate", [shutil.move, shutil.copytree])
def test_correction_holds_in_a_relocated_directory(corrected_run, load_roles, relocate):
    relocate("data", "elsewhere")
    assert load_roles("elsewhere", start_from="second") == corrected_run


def test_new_source_overrides_an_older_label(corrected_run, load_roles):
    Path("more/cat").mkdir(parents=True)
    shutil.copy("data/cat/0.png", "more/cat/copy.png")
    assert load_roles("more", start_from="second")["cat/0.png"] == "cat"


def test_replaced_image_with_a_table_label_is_rejected_until_marked(
    corrected_run, write_images, load_roles
):
    Path("data/2.png").unlink()
    with pytest.raises(UserError, match=r"have changed: 2\.png"):
        load_roles(start_from="second")
    load_roles(start_from="second", workdir="third", labels=write_labels({"2.png": "(none)"}))
    write_images("data", "2.png")
    assert load_roles(start_from="third")["2.png"] == "pool"


def test_deleting_from_a_class_directory_withdraws_the_label(first_run, load_roles, caplog):
    Path("data/cat/0.png").unlink()
    assert "cat/0.png" not in load_roles(start_from="first")
    assert "removed from their class directories: cat/0.png" in caplog.text


def test_review_table_follows_a_renamed_image(first_run, load_roles):
    Path("data/2.png").rename("data/renamed.png")
    assert (
        load_roles(start_from="first", labels=write_answers({"2.png": "dog"}))["renamed.png"]
        == "dog"
    )


def test_review_table_without_its_runs_other_labels_is_rejected(corrected_run, load_run):
    shutil.move(write_answers({"3.png": "dog"}), "second/suggestions.csv")
    with pytest.raises(UserError, match="--from=second"):
        load_run(labels="second/suggestions.csv")


def test_review_row_of_a_replaced_image_is_rejected(first_run, write_images, load_run):
    write_images("data", "2.png")
    with pytest.raises(UserError, match=r"2\.png is no longer the image"):
        load_run(start_from="first", labels=write_answers({"2.png": "dog"}))


def test_review_table_that_fits_two_sources_is_rejected(first_run, write_images, load_roles):
    write_images("more", "2.png")
    with pytest.raises(UserError, match="exist both"):
        load_roles("more", start_from="first", labels=write_answers({"2.png": "dog"}))
    assert (
        load_roles("more", start_from="first", labels=write_answers({"more/2.png": "dog"}))[
            "more/2.png"
        ]
        == "dog"
    )


def test_old_table_is_not_applied_to_other_images(corrected_run, write_images, load_run):
    Path("data/2.png").rename("data/old.png")
    write_images("data", "2.png")
    with pytest.raises(UserError, match="other images now"):
        load_run(start_from="second", labels="labels.csv")


def test_labels_survive_a_change_of_shape(corrected_run, load_roles):
    assert load_roles(start_from="second", shape=(4, 4, 3)) == corrected_run


def test_labels_survive_a_decoder_that_gives_other_pixels(corrected_run, load_roles):
    store = read_label_store(Path("second"))
    digests = {record.digest: record.digest // 2 for record in store.records}
    write_label_store(store.replace_digests(digests), Path("second"))
    assert load_roles(start_from="second") == corrected_run


def test_markers_are_kept_in_later_runs(first_run, load_run):
    answers = write_answers(
        {
            "cat/0.png": "(none)",
            "2.png": "(none)",
            "3.png": "(skip)",
            "dog/0.png": "(skip)",
            "cat/1.png": "cat",
        }
    )
    load_run(start_from="first", workdir="second", labels=answers)
    dataset = load_run(start_from="second").dataset
    expected = {
        "no_class": {"cat/0.png", "2.png"},
        "unsuggested": {"3.png", "dog/0.png"},
        "confirmed": {"cat/1.png"},
        "labeled": {"cat/1.png", "dog/0.png"},
        "pool": {"3.png"},
    }
    assert {
        role: set(dataset.train.ids[getattr(dataset, f"{role}_indices")]) for role in expected
    } == expected


def test_declared_classes_need_no_labels_and_are_inherited(write_images, load_run):
    write_images("data", "0.png 1.png")
    first = load_run(workdir="first", classes=("dog", "cat: a pet")).dataset
    assert (first.classes, first.class_descriptions) == (["cat", "dog"], {"cat": "a pet"})
    assert first.compute_digest() != load_run(classes=("dog", "cat")).dataset.compute_digest()
    second = load_run(start_from="first", labels=write_labels({"0.png": "horse"})).dataset
    assert (second.classes, second.class_descriptions) == (list(CLASSES), {"cat": "a pet"})


def test_hidden_labels_stay_hidden_in_later_runs(write_images, load_roles):
    write_images("data", [f"{index}.png" for index in range(12)])
    table = write_labels({f"{index}.png": CLASSES[index % 3] for index in range(12)})
    expected = load_roles(labels=table, num_labels=3, validation=2, workdir="first")
    assert collections.Counter(expected.values())["pool"] == 7
    assert load_roles(start_from="first") == expected
    assert (
        load_roles(start_from="first", num_labels=3) == expected
    )  # As a resumed run's config has it.


def test_foreign_file_is_not_replaced_by_the_store(first_run):
    Path(LABEL_STORE_FILE).write_text("{}")
    with pytest.raises(UserError, match="not written by ssl_cotrain"):
        write_label_store(read_label_store(Path("first")), Path())


def get_content(pixels):
    return pixels.tobytes()


def read_content(name):
    with Image.open(Path("data", name)) as image:
        return get_content(np.asarray(image))


@dataclasses.dataclass
class DictionaryModel:
    """What a user would expect: the newest label of each content."""

    labels: dict = dataclasses.field(default_factory=dict)
    directory_labels: dict = dataclasses.field(default_factory=dict)

    def apply_run(self, names, table):
        directories = {read_content(name): Path(name).parent.name for name in names}
        changed = {c: d for c, d in directories.items() if d and d != self.directory_labels.get(c)}
        labels = (
            self.labels | changed | {read_content(name): label for name, label in table.items()}
        )
        return DictionaryModel(labels, self.directory_labels | directories)


@pytest.mark.parametrize("seed", range(12))
def test_random_history_matches_a_dictionary(seed, write_images, load_run):
    rng = random.Random(seed)
    names = [
        f"{directory}{index}.png"
        for directory in ("cat/", "dog/", "horse/", "", "")
        for index in rng.sample(range(999), 3)
    ]
    write_images("data", names)
    load_run(workdir="run0")
    model, workdir = DictionaryModel().apply_run(names, {}), "run0"
    for step in range(1, 9):
        for index in rng.sample(range(len(names)), 2):
            operation, old = (
                rng.choice(["rename", "rename", "move", "move", "swap", "replace"]),
                Path(names[index]),
            )
            if operation == "replace":
                write_images("data", [names[index]])
            elif operation == "swap":
                other = Path("data", rng.choice(names))
                contents = other.read_bytes(), Path("data", old).read_bytes()
                Path("data", old).write_bytes(contents[0])
                other.write_bytes(contents[1])
            else:
                directory = rng.choice(["", *CLASSES]) if operation == "move" else old.parent
                names[index] = Path(directory, f"{step}-{index}.png").as_posix()
                Path("data", old).rename(Path("data", names[index]))
        table = {name: rng.choice(CLASSES) for name in rng.sample(names, rng.choice([0, 1, 3]))}
        expected = model.apply_run(names, table)
        contents = set(map(read_content, names))
        try:
            labels = write_labels(table, f"{step}.csv") if table else ""
            dataset = load_run(start_from=workdir, workdir=f"run{step}", labels=labels).dataset
        except UserError:
            assert set(model.labels) - contents, "Only a lost labelled image justifies a rejection."
            continue
        model, workdir = expected, f"run{step}"
        actual = {
            get_content(dataset.train.values[i]): dataset.train.class_names[i]
            for i in dataset.labeled_indices
        }
        assert actual == {
            content: label for content, label in model.labels.items() if content in contents
        }


@pytest.fixture
def version_1_chain():
    for name in ("photos", "more_photos", "chain_second"):
        shutil.copytree(ROOT / "tests" / "stored" / "version_1" / name, name)


def test_version_1_labels_migrate_and_then_follow_content(version_1_chain, load_roles):
    Image.new("L", (8, 8)).save("photos/unlabelled/added.png")
    roles = load_roles("more_photos", start_from="chain_second", workdir="third")
    assert (
        roles["more_photos/0a.png"],
        roles["unlabelled/11c.png"],
        roles["unlabelled/added.png"],
    ) == ("a", "c", "pool")
    Path("more_photos/0a.png").rename("more_photos/renamed.png")
    assert load_roles("more_photos", start_from="third")["more_photos/renamed.png"] == "a"


def test_version_1_labels_are_not_applied_to_replaced_files(version_1_chain, load_run):
    Image.new("L", (8, 8)).save("more_photos/0a.png")
    with pytest.raises(UserError, match="by file name"):
        load_run("more_photos", start_from="chain_second")


def test_version_1_correction_that_was_reverted_holds_again(write_images, load_run, load_roles):
    write_images("data", FIRST_ROLES)
    # Version 1 trained its third run with the directory's label, and the third table.
    reverted = load_run(labels=write_labels({"2.png": "dog"})).dataset
    stages = [
        {"data": {"source": "data", "test": ""}, "seed": 0, "flat": False, "table": table}
        for table in ({}, {"cat/0.png": "dog"}, {"2.png": "dog"})
    ]
    identity = {"model.backbone": "auto", "the data": reverted.compute_digest()}
    write_json(
        Path("third/config.json"), {"format_version": 1, "identity": identity, "stages": stages}
    )
    assert load_roles(start_from="third") == FIRST_ROLES | {"cat/0.png": "dog", "2.png": "dog"}


def test_run_images_of_version_1_have_paths_and_labels(version_1_chain):
    images = open_run_images("chain_second")
    assert images.get_path("more_photos/0a.png") == Path("more_photos/0a.png").absolute()
    assert images.labels["more_photos/0a.png"] == "a"


def test_run_images_are_read_by_id_across_sources(first_run, load_run):
    np.save("rows.npy", np.arange(32, dtype=np.uint8).reshape(2, 4, 4))
    load_run("rows.npy", start_from="first", workdir="second")
    images = open_run_images("second")
    values = images.read_image_set(["rows.npy/1", "dog/0.png"]).values
    assert list(map(get_content, values)) == [bytes(range(16, 32)), read_content("dog/0.png")]
    assert images.get_path("rows.npy/1") is None
    assert images.read_image("rows.npy/1", 2).size == (2, 2)


def test_run_images_reject_a_replaced_file(first_run, write_images):
    write_images("data", "2.png")
    with pytest.raises(UserError, match=r"changed.*2\.png"):
        open_run_images("first").read_image_set(["2.png"])
