import os
import re
import shutil
import subprocess

import pytest
from helpers import make_small_flags

HOSTILE = "<script>document.title='$hacked$'"


def test_report_renders_names_as_text_in_chromium(run_cli, photo_directory, tmp_path):
    if not (browser := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    (photo_directory / "a").rename(photo_directory / HOSTILE)
    (photo_directory / "unlabelled/12a.png").rename(
        photo_directory / 'unlabelled/"><img src=x onerror=alert(1)>.png'
    )
    run_cli("train", photo_directory, f"--workdir={tmp_path}/run", *make_small_flags())
    # The page allows no script, so one that frames it does the looking.
    probe = """<iframe src="run/report.html" onload="const page = this.contentDocument;
        document.body.textContent = ['images', page.images.length,
            'broken', [...page.images].filter(image => !image.naturalWidth).length,
            'scripts', page.scripts.length, page.body.innerText].join(' ')"></iframe>"""
    (tmp_path / "probe.html").write_text(probe)
    options = [
        "--headless",
        "--disable-gpu",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--allow-file-access-from-files",
        "--dump-dom",
    ]
    options += [f"--user-data-dir={tmp_path}/profile", *["--no-sandbox"] * (os.geteuid() == 0)]
    dom = subprocess.run(
        [browser, *options, (tmp_path / "probe.html").as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
    ).stdout
    assert int(re.search(r"images (\d+) broken 0 scripts 0", dom)[1]) > 50
    assert HOSTILE.replace("<", "&lt;").replace(">", "&gt;") in dom


def test_report_is_complete_and_self_contained(trained_workdir):
    page = (trained_workdir / "report.html").read_text()
    assert all(source.startswith("data:") for source in re.findall(r'(?:src|href)="([^"]*)', page))
    for title in (
        "Accuracy",
        "Class mix",
        "Reliability",
        "Confusion",
        "Least certain",
        "First accepted",
    ):
        assert f"<h2>{title}" in page
