from helpers import make_small_flags, read_csv_rows
from tiny_backbones import write_siglip


def test_class_collapse_gives_a_warning(run_cli, photo_directory, tmp_path):
    for path in (photo_directory / "unlabelled").glob("*c.png"):
        path.unlink()
    assert (
        "collapsed"
        in run_cli(
            "train",
            photo_directory,
            f"--workdir={tmp_path}/run",
            *make_small_flags(guesses__share=0),
        )[1]
    )
    assert "collapsed" in (tmp_path / "run" / "report.html").read_text()


def test_only_a_run_from_class_names_says_that_nothing_checked_it(
    run_cli, photo_directory, trained_workdir, tmp_path
):
    (backbone := tmp_path / "siglip").mkdir()
    write_siglip(backbone)
    flags = make_small_flags(model__backbone=backbone)
    _, log = run_cli(
        "train",
        photo_directory / "unlabelled",
        "--classes=a,b,c",
        f"--workdir={tmp_path}/run",
        *flags,
    )
    assert len(read_csv_rows(tmp_path / "run" / "labels.csv")) == 48
    assert "nothing has checked them" in log
    assert "nothing has checked them" in (tmp_path / "run" / "report.html").read_text()
    assert "nothing has checked them" not in (trained_workdir / "report.html").read_text()
