"""The manual's examples run, in order and at a small size, and its generated pages are current."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
from helpers import ROOT, SMALL_OVERRIDES, read_csv_rows

from ssl_cotrain.comparison import runner  # noqa: F401  Imported later, it would keep the patch.
from ssl_cotrain.configuration.loader import override_config
from ssl_cotrain.pipeline import run_plan
from ssl_cotrain.storage.csv_table import write_csv

DOCS_OVERRIDES = SMALL_OVERRIDES | {"train.steps": 6, "train.epochs": 2.0}
EXAMPLE_PATTERN = re.compile(r"```(sh|python)\n(.*?)```", re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
PAGES_WITH_EXAMPLES = [
    page.relative_to(ROOT).as_posix() for page in PAGES if EXAMPLE_PATTERN.search(page.read_text())
]


def fill_in_review_table(path):
    """Fills in `correct_label`. A photo's name ends in its class."""
    filled = ((row["id"], row["label"], Path(row["id"]).stem[-1]) for row in read_csv_rows(path))
    write_csv(path, ("id", "label", "correct_label"), filled)


@pytest.mark.parametrize("page", PAGES_WITH_EXAMPLES)
def test_examples(page, run_cli, photo_directory, npz_path, tmp_path, monkeypatch):
    resolve_config = run_plan.resolve_config
    monkeypatch.setattr(
        run_plan,
        "resolve_config",
        lambda config: resolve_config(override_config(config, DOCS_OVERRIDES)),
    )
    monkeypatch.chdir(tmp_path)
    shutil.copy(npz_path, "data.npz")
    Path("more-photos").mkdir()
    for path in sorted(photo_directory.glob("unlabelled/*"))[:6]:
        path.rename(Path("more-photos", path.name))

    for language, block in EXAMPLE_PATTERN.findall((ROOT / page).read_text()):
        if name := re.match(r"# (\w+\.py)\n", block):
            Path(name[1]).write_text(block)
        elif language == "python":
            exec(block, {})
        # `review` waits for a browser, and has tests of its own.
        for line in re.findall(r"^ssl-cotrain (?!review)(.*)", block.replace("\\\n", ""), re.M):
            for table in re.findall(r"[\w/]*(?:review|suggestions|check)\.csv", line):
                if Path(table).exists():
                    fill_in_review_table(Path(table))
            run_cli(*shlex.split(line, comments=True))
    assert list(tmp_path.glob("runs/**/result.json"))


@pytest.mark.parametrize("name", ["config", "api"])
def test_generated_page_is_current(capsys, name):
    runpy.run_path(ROOT / "docs" / f"{name}_page.py")
    assert capsys.readouterr().out == (ROOT / "docs" / f"{name}.md").read_text()


def test_links_resolve():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\(([^)#:]*)#?([\w-]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles]
