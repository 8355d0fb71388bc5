import unicodedata
from pathlib import Path

import pytest

from ssl_cotrain import UserError
from ssl_cotrain.data.class_names import ClassIndex, parse_classes

CLASSES = ["t-shirt", "ring", "cat", "café", "01", "grade 1", "type a"]


def register_label(name, classes=CLASSES, predicted=None):
    return ClassIndex(classes).register_labels({name: "row 2"}, {name: predicted})[name]


@pytest.mark.parametrize(
    "name",
    [
        "NA",
        "NULL",
        "None",
        "nan",
        "NaN",
        "?",
        "??",
        "-",
        "—",
        "N/A",
        "n.a.",
        "#N/A",
        "<NA>",
        "-1",
        "-1.0",
        "no label",
    ],
)
def test_missing_value_is_no_label_unless_it_is_a_known_class(name):
    assert register_label(name) is None
    assert register_label(name, [name, "other"]) == name


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (unicodedata.normalize("NFD", "café"), "café"),
        ("Cat\xa0", "cat"),
        ("\uff43at", "cat"),
        ("1", "01"),
        ("1.0", "01"),
        ("(None)", "(none)"),
    ],
)
def test_other_spelling_is_the_same_class(name, expected):
    assert register_label(name) == expected


@pytest.mark.parametrize(
    ("name", "nearest"),
    [("tshirt", "t-shirt"), ("rign", "ring"), ("cats", "cat"), ("T shirts", "t-shirt")],
)
def test_misspelled_class_is_rejected_with_the_nearest(name, nearest):
    with pytest.raises(UserError, match=f"row 2.*Did you mean '{nearest}'"):
        register_label(name)


@pytest.mark.parametrize("name", ["horse", "cow", "2", "grade 2", "type b"])
def test_distinct_name_is_a_new_class(name):
    assert register_label(name) == name


@pytest.mark.parametrize("name", ["ok", "Yes", "x", "✓"])
def test_confirmation_of_a_prediction_is_rejected(name):
    with pytest.raises(UserError, match="such as 'cat'"):
        register_label(name, predicted="cat")


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["Cat", "cat"], "case"),
        (["cat.", "cat"], "punctuation"),
        (["tshirt", "t-shirt"], "punctuation"),
    ],
)
def test_two_spellings_of_a_new_class_are_rejected(names, cause):
    with pytest.raises(UserError, match=f"differ only in {cause}"):
        ClassIndex().register_labels(dict.fromkeys(names, "row 2"))


def test_declared_classes_may_differ_only_in_case():
    assert ClassIndex(["a", "A"], True).register_labels({"a": "", "A": ""}) == {"a": "a", "A": "A"}


def test_classes_file_has_optional_descriptions():
    Path("classes.txt").write_text("cat: a pet: small\n\n16:9\ndog:\n")
    assert parse_classes(("classes.txt",)) == {"cat": "a pet: small", "16:9": "", "dog": ""}


@pytest.mark.parametrize("values", [("cat",), ("cat", "cat"), ("cat", "(none)"), ("absent.txt",)])
def test_invalid_classes_are_rejected(values):
    with pytest.raises(UserError, match="--classes"):
        parse_classes(values)
