"""The review page, end to end in Chromium."""

import contextlib
import shutil
import threading

import pytest
from helpers import make_small_flags, read_csv_rows, read_result_json
from playwright.sync_api import expect, sync_playwright
from werkzeug.serving import make_server

from ssl_cotrain.review.server import ReviewService, create_app
from ssl_cotrain.storage.csv_table import write_csv

TIMEOUT_MS = 60_000
TRAINING_TIMEOUT_MS = 300_000
MARKUP = "<img src=x onerror=alert(1)>"
PHONE = {"width": 390, "height": 800}


@pytest.fixture(scope="module")
def browser():
    if not (executable := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        yield playwright.chromium.launch(executable_path=executable, args=flags)


@pytest.fixture
def open_page(browser):
    """Serves a workdir and opens its page. An uncaught JavaScript error fails the test."""
    errors = []

    def serve_and_open(workdir, fragment="", viewport=None):
        service = stack.enter_context(contextlib.closing(ReviewService(workdir)))
        server = make_server("127.0.0.1", 0, create_app(service, "secret"), threaded=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        stack.callback(server.shutdown)
        page = stack.enter_context(browser.new_context(viewport=viewport)).new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(f"http://127.0.0.1:{server.port}/?token=secret{fragment}")
        page.wait_for_selector(".tile")
        return page

    with contextlib.ExitStack() as stack:
        yield serve_and_open
    assert not errors


def read_answers(path):
    return {row["id"]: row["correct_label"] for row in read_csv_rows(path) if row["correct_label"]}


def write_predictions(workdir, labels):
    """Replaces the pool's predictions, from id 12 on, and puts them all into the audit sample."""
    rows = list(enumerate(labels, 12))
    write_csv(workdir / "labels.csv", ("id", "label"), rows)
    write_csv(workdir / "review.csv", ("id", "label", "correct_label"), [(*r, "") for r in rows])


def wait_for_count(page, queue, count):
    expect(page.locator("#queues button", has_text=queue)).to_contain_text(f"{queue}{count}/")


def type_class(page, name):
    page.keyboard.press("/")
    page.keyboard.type(name)
    page.keyboard.press("Enter")


def test_100_rows_with_10_errors_take_at_most_40_actions(open_page, workdir):
    write_predictions(workdir, [(i + (i % 10 == 0)) % 3 for i in range(12, 112)])
    page, action_count, answer_count = open_page(workdir), 0, 0
    while titles := [int(tile.get_attribute("title")) for tile in page.locator(".tile").all()]:
        wrong_ids = [image_id for image_id in titles if image_id % 10 == 0]
        for image_id in wrong_ids:
            page.get_by_title(str(image_id), exact=True).click()
            page.keyboard.press(str(image_id % 3 + 1))
        page.keyboard.press("Enter")
        action_count += 2 * len(wrong_ids) + 1
        answer_count += len(titles)
        wait_for_count(page, "Audit", answer_count)
    assert action_count <= 40
    assert read_answers(workdir / "review.csv") == {str(i): str(i % 3) for i in range(12, 112)}
    expect(page.locator("#accuracy")).to_contain_text("90.0% correct")


def test_keys_confirm_reject_skip_and_undo(open_page, workdir):
    first, second, third = read_csv_rows(workdir / "suggestions.csv")[:3]
    page = open_page(workdir, "#suggestions")
    for key in ("Enter", "x", "1", "u", "s"):
        page.keyboard.press(key)
    expect(page.locator("#notice")).to_have_text("Saved: Skipped")
    expected = {first["id"]: first["label"], second["id"]: "(none)", third["id"]: "(skip)"}
    assert read_answers(workdir / "suggestions.csv") == expected
    page.reload()
    wait_for_count(page, "Suggestions", 3)


def test_a_given_label_can_be_kept_or_changed(open_page, workdir):
    (workdir / "label_errors.csv").write_text("id,label,correct_label\n0,1,\n1,2,\n")
    page = open_page(workdir, "#label_errors")
    expect(page.locator("#stage h2")).to_have_text("Labelled 0, but looks like 1")
    page.keyboard.press("k")
    page.keyboard.press("Enter")
    wait_for_count(page, "Label errors", 2)
    assert read_answers(workdir / "label_errors.csv") == {"0": "0", "1": "2"}


def test_search_finds_one_of_200_classes_and_gives_it_a_key(open_page, workdir):
    write_predictions(workdir, [f"species {index:03}" for index in range(200)])
    page = open_page(workdir)
    page.keyboard.press("g")
    expect(page.locator(".tile")).to_have_count(1)
    type_class(page, "173")
    wait_for_count(page, "Audit", 1)
    page.keyboard.press(page.locator("#classes [title='species 173'] kbd").inner_text())
    wait_for_count(page, "Audit", 2)
    assert list(read_answers(workdir / "review.csv").values()) == ["species 173"] * 2


def test_names_stay_text(open_page, workdir):
    (workdir / "suggestions.csv").write_text(f"id,label,correct_label\n{MARKUP},{MARKUP},\n")
    page = open_page(workdir, "#suggestions")
    expect(page.locator("#stage h2")).to_contain_text(MARKUP)
    expect(page.locator(".caption")).to_have_text(MARKUP)
    type_class(page, MARKUP)
    expect(page.locator("#classes button").last).to_contain_text(MARKUP)
    assert page.locator("img[src=x]").count() == 0


def test_a_phone_corrects_by_touch_without_horizontal_scrolling(open_page, workdir):
    page = open_page(workdir, viewport=PHONE)
    page.locator(".tile").first.click()
    page.locator("#no-class").click()
    wait_for_count(page, "Audit", 1)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_an_unsaved_answer_is_reported_and_does_not_advance(open_page, workdir):
    page = open_page(workdir)
    page.route("**/api/answers*", lambda route: route.abort())
    page.keyboard.press("Enter")
    expect(page.locator("#notice")).to_contain_text("Not saved")
    expect(page.locator("#position")).to_contain_text("1 of")


def test_retrain_starts_a_new_run_and_says_what_changed(open_page, workdir):
    page = open_page(workdir, "#suggestions")
    page.keyboard.press("Enter")
    wait_for_count(page, "Suggestions", 1)
    type_class(page, "ok")  # Without --classes, train rejects this name.
    wait_for_count(page, "Suggestions", 2)
    page.locator("#retrain").click()
    expect(page.locator("dialog progress")).to_be_visible()
    expect(page.locator("#close-retraining")).to_be_visible(timeout=TRAINING_TIMEOUT_MS)
    for text in ("Given labels12 → 14", "Labels changed", "→ ok"):
        assert text in page.locator("dialog").text_content()
    expect(page.locator("h1")).to_have_text("run-retrain1")
    assert read_result_json(workdir.with_name("run-retrain1"))["pool"] == 106


def test_a_run_without_labels_is_labeled_and_trained(open_page, run_cli, photo_directory, tmp_path):
    flags = make_small_flags(train__steps=6)
    run_cli("train", photo_directory / "unlabelled", f"--workdir={tmp_path}/run", *flags)
    page = open_page(tmp_path / "run")
    for count in range(1, 7):
        type_class(page, page.locator(".tile").get_attribute("title").removesuffix(".png")[-1])
        wait_for_count(page, "Suggestions", count)
    page.get_by_role("button", name="Train", exact=True).click()
    expect(page.locator("#close-retraining")).to_be_visible(timeout=TRAINING_TIMEOUT_MS)
    assert "Training finished" in page.locator("dialog").text_content()
    page.keyboard.press("Enter")
    wait_for_count(page, "Audit", 0)
    assert read_result_json(tmp_path / "run-retrain1")["labels"] == 6
