import os
import shutil

import pytest
from helpers import read_csv_rows

COLUMNS = ["id", "label", "confidence", "accepted", "ood_score"]


@pytest.fixture
def command(trained_workdir, photo_directory):
    return "predict", trained_workdir, photo_directory


def test_rows_keep_the_order_of_the_arguments(run_cli, photo_directory, trained_workdir):
    out, _ = run_cli(
        "predict", trained_workdir, photo_directory / "b/1b.png", photo_directory / "a/0a.png"
    )
    header, *rows = (line.split(",") for line in out.splitlines())
    assert header == COLUMNS
    assert [row[1] for row in rows] == ["1", "0"]


def test_top_k_appends_the_next_classes_by_confidence(run_cli, command, tmp_path):
    run_cli(*command, "--top-k=3", f"--out={tmp_path}/out.csv")
    rows = read_csv_rows(tmp_path / "out.csv")
    assert list(rows[0]) == [*COLUMNS, "label_2", "confidence_2", "label_3", "confidence_3"]
    for row in rows:
        confidences = [float(row[f"confidence{suffix}"]) for suffix in ("", "_2", "_3")]
        assert confidences == sorted(confidences, reverse=True)
        assert sum(confidences) == pytest.approx(1, abs=1e-4)
        assert {row["label"], row["label_2"], row["label_3"]} == {"0", "1", "2"}


def test_top_k_below_one_is_rejected(get_cli_error, command):
    assert "--top-k" in get_cli_error(*command, "--top-k=0")


def test_review_sample_is_never_overwritten(run_cli, get_cli_error, command, tmp_path):
    run_cli(*command, f"--review={tmp_path}/review.csv")
    assert len(read_csv_rows(tmp_path / "review.csv")) == 60
    assert "exists" in get_cli_error(*command, f"--review={tmp_path}/review.csv")


def test_out_replaces_an_earlier_output(run_cli, command, tmp_path):
    run_cli(*command, f"--out={tmp_path}/out.csv")
    run_cli(*command, f"--out={tmp_path}/out.csv", "--top-k=2")
    assert "label_2" in read_csv_rows(tmp_path / "out.csv")[0]


def test_out_keeps_an_output_with_a_corrected_label(run_cli, get_cli_error, command, tmp_path):
    path = tmp_path / "out.csv"
    run_cli(*command, f"--out={path}")
    expected = path.read_bytes().replace(b"a/0a.png,0,", b"a/0a.png,1,")
    path.write_bytes(expected)
    assert "Choose another --out" in get_cli_error(*command, f"--out={path}")
    assert path.read_bytes() == expected


def test_out_keeps_a_run_s_labels(get_cli_error, command, trained_workdir, tmp_path):
    path = shutil.copy(trained_workdir / "labels.csv", tmp_path)
    assert "Choose another --out" in get_cli_error(*command, f"--out={path}")


def test_out_must_differ_from_review(get_cli_error, command, tmp_path):
    (tmp_path / "link.csv").symlink_to("new.csv")
    flags = f"--out={tmp_path}/link.csv", f"--review={tmp_path}/new.csv"
    assert "different files" in get_cli_error(*command, *flags)


def test_out_must_not_be_a_directory(get_cli_error, command):
    assert "must name a file" in get_cli_error(*command, "--out=.")


def test_out_writes_through_a_link(run_cli, command, tmp_path):
    (tmp_path / "link.csv").symlink_to("target.csv")
    run_cli(*command, f"--out={tmp_path}/link.csv")
    assert (tmp_path / "link.csv").is_symlink()
    assert read_csv_rows(tmp_path / "target.csv")[0]["id"] == "a/0a.png"


def test_out_writes_through_a_pipe(run_cli, command, tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        run_cli(*command, f"--out={path}")
        assert len(reader.readlines()) == 61
    assert path.is_fifo()
