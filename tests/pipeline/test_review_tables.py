import pytest
from helpers import read_csv_rows

from ssl_cotrain.cli import main
from ssl_cotrain.storage.csv_table import write_csv


def warm_start(source, workdir, answers):
    table = workdir.with_suffix(".csv")
    write_csv(table, ("id", "label", "correct_label"), [(k, "", v) for k, v in answers.items()])
    assert main(["train", f"--from={source}", f"--labels={table}", f"--workdir={workdir}"]) == 0
    return workdir


def read_ids(path):
    return [row["id"] for row in read_csv_rows(path)]


@pytest.fixture(scope="module")
def mislabeled_id(trained_workdir):
    """A pool image of class 0 that was not suggested."""
    suggested_ids = read_ids(trained_workdir / "suggestions.csv")
    return next(str(index) for index in range(12, 120, 3) if str(index) not in suggested_ids)


@pytest.fixture(scope="module")
def second_workdir(trained_workdir, mislabeled_id, tmp_path_factory):
    """A warm start in which every suggestion was skipped, and one wrong label was added."""
    answers = dict.fromkeys(read_ids(trained_workdir / "suggestions.csv"), "(skip)")
    workdir = tmp_path_factory.mktemp("tables") / "second"
    return warm_start(trained_workdir, workdir, answers | {mislabeled_id: 1})


def test_correct_labels_are_not_flagged(trained_workdir):
    assert read_ids(trained_workdir / "label_errors.csv") == []


def test_skipped_images_are_not_suggested_again(trained_workdir, second_workdir):
    skipped_ids = set(read_ids(trained_workdir / "suggestions.csv"))
    suggested_ids = set(read_ids(second_workdir / "suggestions.csv"))
    assert (len(suggested_ids), suggested_ids & skipped_ids) == (30, set())


def test_a_wrong_label_is_listed_with_the_predicted_class(second_workdir, mislabeled_id):
    expected = [{"id": mislabeled_id, "label": "0", "correct_label": ""}]
    assert read_csv_rows(second_workdir / "label_errors.csv") == expected


def test_a_confirmed_label_is_not_flagged_again(second_workdir, mislabeled_id, tmp_path):
    workdir = warm_start(second_workdir, tmp_path / "third", {mislabeled_id: 1})
    assert read_ids(workdir / "label_errors.csv") == []
