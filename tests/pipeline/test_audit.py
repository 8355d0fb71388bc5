import json
import shutil

import numpy as np
import pytest
from helpers import read_csv_rows

import ssl_cotrain
from ssl_cotrain.evaluation.review_table import REVIEW_COLUMNS, write_review_sample
from ssl_cotrain.storage.csv_table import write_csv


@pytest.fixture
def workdir(trained_workdir, tmp_path):
    return shutil.copytree(trained_workdir, tmp_path / "run")


def write_pool(workdir, sample_size, classes=("shirt", "café", "07")):
    """Replaces the run's pool by 900 predictions, with a sample and 30 suggestions."""
    ids, labels = np.arange(1000, 1900), np.resize(classes, 900)
    confidence = np.random.default_rng(0).random(900).tolist()
    rows = zip(ids, labels, confidence, strict=True)
    write_csv(workdir / "labels.csv", ("id", "label", "confidence"), rows)
    (workdir / "review.csv").unlink()
    write_review_sample(workdir / "review.csv", ids, labels, sample_size, seed=0)
    write_csv(
        workdir / "suggestions.csv", REVIEW_COLUMNS, [(i, labels[i - 1000], "") for i in ids[:30]]
    )


def fill_in(path, get_answer=lambda position, row: row["label"]):
    rows = read_csv_rows(path)
    answered = [(row["id"], row["label"], get_answer(i, row)) for i, row in enumerate(rows)]
    write_csv(path, REVIEW_COLUMNS, answered)
    return path


def test_a_large_easy_class_does_not_hide_rare_wrong_ones(run_cli, workdir):
    labels = np.repeat(["common", "rare", "unseen"], [980, 10, 10])
    write_csv(workdir / "new.csv", ("id", "label"), [(f"{i}.png", x) for i, x in enumerate(labels)])
    rows = [(f"{i}.png", labels[i], "common") for i in (*range(50), *range(980, 986))]
    write_csv(workdir / "check.csv", REVIEW_COLUMNS, rows)
    out, _ = run_cli("audit", workdir, workdir / "check.csv", f"--predictions={workdir}/new.csv")
    report = json.loads((workdir / "audit.json").read_text())
    assert report["checked"] == 56
    assert report["estimated_accuracy"] == pytest.approx(980 / 990)
    assert [entry["estimated_accuracy"] for entry in report["classes"].values()] == [1, 0, None]
    assert "'rare' are wrong" in out
    assert "too few checked" in out


def test_audit_reads_a_semicolon_separated_sample(run_cli, workdir):
    review = workdir / "review.csv"
    lines = (f"{row['id']};{row['label']};{int(row['id']) % 3}\n" for row in read_csv_rows(review))
    review.write_text("id;label;correct_label\n" + "".join(lines))
    assert "Accepted labels" in run_cli("audit", workdir, review)[0]
    assert json.loads((workdir / "audit.json").read_text())["estimated_accuracy"] > 0.95


def test_an_empty_sample_is_rejected(get_cli_error, workdir):
    assert "No row" in get_cli_error("audit", workdir, workdir / "review.csv")


def test_another_runs_sample_is_rejected(get_cli_error, workdir):
    (workdir / "review.csv").write_text("id,label,correct_label\n12,2,2\n")
    assert "another run" in get_cli_error("audit", workdir, workdir / "review.csv")


@pytest.mark.parametrize("value", ["95", "0", "1", "nan"])
def test_a_precision_outside_the_open_unit_interval_is_rejected(get_cli_error, workdir, value):
    assert "between 0 and 1" in get_cli_error("audit", workdir, "x.csv", f"--precision={value}")


def test_spellings_of_one_class_are_correct(workdir):
    write_pool(workdir, 30)
    spellings = {"shirt": "Shirt\xa0", "café": "cafe\u0301", "07": "7"}
    review = fill_in(workdir / "review.csv", lambda _, row: spellings[row["label"]])
    assert ssl_cotrain.audit(workdir, review)["estimated_accuracy"] == 1


@pytest.mark.parametrize("answer", ["ok", "shrit"])
def test_a_confirmation_or_a_typo_is_rejected(get_cli_error, workdir, answer):
    write_pool(workdir, 30)
    review = fill_in(workdir / "review.csv", lambda *_: answer)
    assert repr(answer) in get_cli_error("audit", workdir, review)


def test_none_is_wrong_and_skip_is_unchecked(workdir):
    write_pool(workdir, 30, ["shirt"])
    markers = dict(enumerate(["(none)"] * 5 + ["(skip)"] * 10))
    review = fill_in(workdir / "review.csv", lambda i, row: markers.get(i, row["label"]))
    report = ssl_cotrain.audit(workdir, review)
    assert (report["checked"], report["estimated_accuracy"]) == (20, pytest.approx(0.75))


def test_skipped_rows_cannot_help_to_certify(workdir):
    write_pool(workdir, 100)
    review = fill_in(workdir / "review.csv", lambda i, row: row["label"] if i % 4 else "(skip)")
    assert ssl_cotrain.audit(workdir, review, precision=0.95)["certified"] is None


def test_a_small_sample_is_extended_until_it_certifies(run_cli, workdir):
    write_pool(workdir, 30)
    review = fill_in(workdir / "review.csv")
    for _ in range(2):  # Repeating the command draws no further rows.
        assert "29 more" in run_cli("audit", workdir, review, "--precision=0.95")[0]
    report = json.loads((workdir / "audit.json").read_text())
    assert (report["certified"], report["additional_row_count"]) == (None, 29)
    assert [bool(row["correct_label"]) for row in read_csv_rows(review)] == [True] * 30 + [
        False
    ] * 29
    report = ssl_cotrain.audit(workdir, fill_in(review), precision=0.95)
    assert (report["certified"]["coverage"], report["warnings"]) == (1, [])


def test_suggestions_are_no_sample(get_cli_error, workdir):
    suggestions = fill_in(workdir / "suggestions.csv")
    assert "actively chosen" in get_cli_error("audit", workdir, suggestions)


def test_suggested_and_trained_rows_in_the_sample_do_not_count(workdir):
    write_pool(workdir, 45)
    sample = read_csv_rows(workdir / "review.csv")
    rows = {row["id"]: row["label"] for row in sample + read_csv_rows(workdir / "suggestions.csv")}
    rows |= {"0": "0", "1": "1"}
    write_csv(workdir / "all.csv", REVIEW_COLUMNS, [(*row, row[1]) for row in rows.items()])
    report = ssl_cotrain.audit(workdir, workdir / "all.csv", precision=0.95)
    assert (report["checked"], report["certified"]) == (45, None)


def test_predictions_on_the_training_data_leave_out_the_given_labels(workdir):
    write_csv(workdir / "new.csv", ("id", "label"), [(i, i % 3) for i in range(120)])
    write_csv(workdir / "check.csv", REVIEW_COLUMNS, [(i, i % 3, i % 3) for i in range(30)])
    report = ssl_cotrain.audit(workdir, workdir / "check.csv", workdir / "new.csv")
    assert (report["images"], report["checked"]) == (108, 18)


def test_report_shows_only_the_latest_audit_as_text(workdir):
    write_pool(workdir, 100, ["<b>\\1", "shirt"])
    review = fill_in(workdir / "review.csv")
    ssl_cotrain.audit(workdir, review)
    ssl_cotrain.audit(workdir, review, precision=0.9)
    page = (workdir / "report.html").read_text()
    assert page.count("<h2>Audit</h2>") == 1
    assert "&lt;b&gt;\\1" in page
    assert "at least 90% of the labels" in page


def test_replacing_a_certified_audit_is_reported(workdir):
    write_pool(workdir, 100)
    ssl_cotrain.audit(workdir, fill_in(workdir / "review.csv"), precision=0.9)
    assert "no longer applies" in ssl_cotrain.audit(workdir, workdir / "review.csv")["warnings"][-1]


def test_out_of_distribution_images_are_outside_the_certified_set(workdir):
    rows = [(index, "shirt", 0.9, index % 2) for index in range(1000, 1200)]
    write_csv(workdir / "labels.csv", ("id", "label", "confidence", "ood_score"), rows)
    answers = [(index, label, "(none)" if score else label) for index, label, _, score in rows]
    write_csv(workdir / "review.csv", REVIEW_COLUMNS, answers)
    report = ssl_cotrain.audit(workdir, workdir / "review.csv", precision=0.95)
    assert report["certified"] == {"precision": 0.95, "threshold": 0.9, "coverage": 0.5}
