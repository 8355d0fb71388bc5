import pytest
from helpers import make_small_flags, read_csv_rows

from ssl_cotrain.comparison import papers

BANK_FLAGS = make_small_flags(train__epochs=60)


@pytest.mark.parametrize("table", [name for name in papers.TABLES if name != "diaz:4"])
def test_dry_run_logs_the_time_estimate_and_the_departures(run_cli, npz_path, tmp_path, table):
    out, err = run_cli(
        "compare",
        npz_path,
        f"--paper={table}",
        "--dry-run",
        f"--workdir={tmp_path}/c",
        "--config.augment.flip=false",
    )
    assert "estimated" in err
    assert "Departure" in err
    assert "would be run" in out
    assert not (tmp_path / "c").exists()


def test_diaz_4_has_a_published_error_for_each_of_84_cells(npz_path, tmp_path):
    overrides = {"data.source": str(npz_path), "augment.flip": False}
    runs = papers.compare_paper("diaz:4", overrides, {}, 1, workdir=tmp_path, dry_run=True).runs
    errors = {(run["loss.beta"], run["train.epochs"]): run["published_error"] for run in runs}
    assert len(errors) == 84 and all(errors.values())
    assert (errors[0.02, 40], errors[0.7, 100]) == pytest.approx((0.1044, 0.7089))


def test_summary_includes_the_published_figures(run_cli, npz_path, tmp_path):
    run_cli("compare", npz_path, "--paper=bank:5", f"--workdir={tmp_path}", *BANK_FLAGS)
    assert [row["published_error"] for row in read_csv_rows(tmp_path / "summary.csv")] == [
        "0.0406",
        "0.0342",
    ]
