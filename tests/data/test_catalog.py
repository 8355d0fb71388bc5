"""Tables applied to a directory."""

from pathlib import Path

import pytest

from ssl_cotrain import UserError

PLAIN, REVIEW = "file,label", "id,label,correct_label"
SPLIT_ROLES = {
    "train/0.png": "cat",
    "train/1.png": "dog",
    "train/2.png": "pool",
    "test/0.png": "test dog",
}


def write_table(path, *lines):
    Path(path).write_text("\n".join(lines))
    return path


def test_repeated_tables_all_count(write_images, load_roles):
    write_images("data", "0.png 1.png 2.png")
    tables = write_table("a.csv", PLAIN, "0.png,cat", "2.png,NA"), write_table("b.txt", "1.png dog")
    assert load_roles(labels=tables) == {"0.png": "cat", "1.png": "dog", "2.png": "pool"}


def test_conflict_between_tables_is_rejected_with_both_rows(write_images, load_run):
    write_images("data", "0.png")
    tables = write_table("a.csv", PLAIN, "0.png,cat"), write_table("b.csv", PLAIN, "", "0,dog")
    with pytest.raises(UserError, match=r"a\.csv, row 2 and b\.csv, row 3"):
        load_run(labels=tables)


@pytest.mark.parametrize("lines", [(REVIEW, "0.png,dog,"), (PLAIN, "0.png,NA"), (PLAIN,)])
def test_table_that_labels_nothing_is_rejected(write_images, load_run, lines):
    write_images("data", "0.png")
    with pytest.raises(UserError, match=r"No row of labels\.csv"):
        load_run(labels=write_table("labels.csv", *lines))


def test_label_typed_once_beside_a_frequent_one_is_rejected(write_images, load_run):
    write_images("data", "0.png 1.png 2.png 3.png")
    table = write_table("labels.csv", PLAIN, "0,ring", "1,ring", "2,ring", "3,rign")
    with pytest.raises(UserError, match=r"row 5.*Did you mean 'ring'"):
        load_run(labels=table)
    assert load_run(labels=table, classes=("ring", "rign")).dataset.classes == ["rign", "ring"]


@pytest.mark.parametrize(
    "lines", [(REVIEW, "unlabelled/0.png,cat,dog"), (PLAIN, "unlabelled/0.png,dog")]
)
def test_labels_for_the_pool_add_to_the_class_directories(write_images, load_roles, lines):
    expected = {"cat/0.png": "cat", "dog/0.png": "dog", "unlabelled/0.png": "dog"}
    write_images("data", expected)
    assert load_roles(labels=write_table("labels.csv", *lines)) == expected


def test_table_replaces_the_meaning_of_subdirectories(write_images, load_roles):
    expected = {
        "north/0.png": "cat",
        "south/0.png": "dog",
        "south/1.png": "pool",
        "test/1.png": "pool",
    }
    write_images("data", expected)
    table = write_table("labels.csv", PLAIN, "north/0.png,cat", "south/0.png,dog")
    assert load_roles(labels=table) == expected


@pytest.mark.parametrize(
    "tables",
    [
        {"labels.csv": (PLAIN, "train/0.png,cat", "train/1.png,dog", "test/0.png,dog")},
        {
            "labels.csv": (
                "file,label,split",
                "0.png,cat,train",
                "1.png,dog,train",
                "0.png,dog,test",
            )
        },
        {"train.txt": ("0.png cat", "1.png dog"), "test.txt": ("0.png dog",)},
        {
            "data/train/a.csv": (PLAIN, "0.png,cat", "1.png,dog"),
            "data/test/a.csv": (PLAIN, "0.png,dog"),
        },
    ],
)
def test_test_images_of_a_table_are_held_out_in_later_runs_too(write_images, load_roles, tables):
    write_images("data", SPLIT_ROLES)
    paths = tuple(write_table(path, *lines) for path, lines in tables.items())
    assert load_roles(labels=paths, workdir="run") == SPLIT_ROLES
    assert load_roles(start_from="run") == SPLIT_ROLES


def test_test_rows_of_other_classes_are_rejected(write_images, load_run):
    write_images("data", SPLIT_ROLES)
    table = write_table("labels.txt", "train/0 cat", "train/1 dog", "test/0 horse")
    with pytest.raises(UserError, match="shares no class"):
        load_run(labels=table)


def test_metadata_in_each_split_is_read_without_a_flag(write_images, load_roles):
    write_images("data", SPLIT_ROLES)
    write_table("data/train/metadata.csv", "file_name,label", "0.png,cat", "1.png,dog")
    write_table("data/test/_classes.csv", "filename, cat, dog", "0.png, 0, 1")
    assert load_roles() == SPLIT_ROLES


def test_split_column_holds_out_images_of_a_flat_directory(write_images, load_roles):
    expected = {"0.png": "cat", "1.png": "dog", "2.png": "test cat", "3.png": "validation dog"}
    write_images("data", expected)
    table = write_table(
        "labels.csv", "file,label,split", "0,cat,train", "1,dog,", "2,cat,test", "3,dog,val"
    )
    assert load_roles(labels=table, workdir="run") == expected
    assert load_roles(start_from="run") == expected


def test_table_labels_a_separate_test_directory(write_images, load_roles):
    write_images(".", "data/0.png data/1.png other/2.png")
    table = write_table("labels.csv", PLAIN, "0.png,cat", "1.png,dog", "2.png,cat")
    assert load_roles(labels=table, test="other") == {
        "0.png": "cat",
        "1.png": "dog",
        "2.png": "test cat",
    }


def test_numbers_are_positions_in_classes(write_images, load_roles):
    write_images("data", "a.png b.png")
    table = write_table("labels.txt", "a.png 0", "b.png 1")
    assert load_roles(labels=table, classes=("dog", "cat")) == {"a.png": "dog", "b.png": "cat"}
