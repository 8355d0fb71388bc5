"""Times the review page in Chromium, and kills its server during answers.

    python benchmarks/review_page.py speed PHOTOS   # A directory with labels and a pool.
    python benchmarks/review_page.py pool [--size=100000]
    python benchmarks/review_page.py kills [--count=50]

The first command trains once before it measures, which caches the features.
"""

import argparse
import contextlib
import csv
import http.client
import json
import random
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import urllib.parse
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

COMMAND = (sys.executable, "-m", "ssl_cotrain")
TIMED_ANSWER_COUNT = 25
MAX_SECONDS_BEFORE_KILL = 0.3
# Resolves with the milliseconds from a key press to the frame that shows the next decoded image.
TIME_ANSWER_SCRIPT = """async () => {
  const getImage = () => document.querySelector(".tile img");
  const [source, start] = [getImage().src, performance.now()];
  document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter", bubbles: true }));
  while (getImage().src === source || !getImage().complete) await new Promise(requestAnimationFrame);
  await getImage().decode();
  return performance.now() - start;
}"""
IMAGES_LOADED_SCRIPT = (
    "() => document.images.length && [...document.images].every((i) => i.naturalWidth)"
)


def train(source, workdir, *flags):
    subprocess.run(
        [*COMMAND, "train", source, f"--workdir={workdir}", *flags], check=True, capture_output=True
    )
    return workdir


def train_on_random_images(directory, pool_size):
    """Trains briefly on 8×8 images of 10 classes, with 20 labels."""
    rng = np.random.default_rng(0)
    labels = np.arange(pool_size + 20) % 10
    images = rng.integers(0, 200, (10, 8, 8))[labels] + rng.integers(0, 50, (len(labels), 8, 8))
    labels[20:] = -1
    np.savez(directory / "data.npz", x_train=images.astype(np.uint8), y_train=labels)
    flags = ("--config=supervised", "--config.train.steps=50", "--config.model.widths=(8,)")
    return train(directory / "data.npz", directory / "run", *flags)


@contextlib.contextmanager
def start_server(workdir):
    """Yields the process and its URL."""
    command = [*COMMAND, "review", workdir, "--no-browser"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.terminate()


@contextlib.contextmanager
def open_page(workdir):
    """Yields the loaded page, after printing how long the server and the page took to open."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        start_time = time.perf_counter()
        with start_server(workdir) as (_, url):
            url_time = time.perf_counter()
            page.goto(url)
            page.wait_for_function(IMAGES_LOADED_SCRIPT)
            print(f"From the command to the URL: {url_time - start_time:.2f} s")
            print(f"From the URL to the first grid: {time.perf_counter() - url_time:.2f} s")
            yield page


def time_answers(page):
    page.get_by_role("button", name="Suggestions").click()
    page.wait_for_selector("#stage.single")
    milliseconds = []
    for _ in range(TIMED_ANSWER_COUNT):
        page.wait_for_timeout(300)  # A person looks at the image.
        milliseconds.append(page.evaluate(TIME_ANSWER_SCRIPT))
    print(
        f"From an answer to the next image: median {np.median(milliseconds):.0f} ms, "
        f"maximum {max(milliseconds):.0f} ms"
    )


def time_retraining(page):
    start_time = time.perf_counter()
    page.locator("#retrain").click()
    page.get_by_text("Training finished").wait_for(timeout=600_000)
    print(f"From Retrain to its summary: {time.perf_counter() - start_time:.1f} s")


def send_request(url, path, body=None):
    address = urllib.parse.urlsplit(url)
    with contextlib.closing(http.client.HTTPConnection(address.netloc)) as connection:
        headers = {"Content-Type": "application/json"}
        method, content = ("POST", json.dumps(body)) if body else ("GET", None)
        connection.request(method, f"{path}?{address.query}", content, headers)
        response = connection.getresponse()
        assert response.status == http.HTTPStatus.OK, response.read()
        return json.load(response)["state"]


def count_lost_answers(workdir, kill_count):
    """Changes answers without pause, and sends SIGKILL at a random time."""
    rng, expected, acknowledged_count, lost_count = random.Random(0), {}, 0, 0
    for _ in range(kill_count):
        with start_server(workdir) as (process, url):
            state = send_request(url, "/api/state")
            threading.Timer(rng.uniform(0, MAX_SECONDS_BEFORE_KILL), process.kill).start()
            with contextlib.suppress(OSError, http.client.HTTPException):
                while True:
                    item, answer = (
                        rng.choice(state["queues"]["audit"]),
                        rng.choice(state["classes"]),
                    )
                    change = {"index": item["index"], "previous": item["answer"], "answer": answer}
                    body = {"run": 0, "queue": "audit", "changes": [change]}
                    state = send_request(url, "/api/answers", body)
                    expected[item["id"]] = answer
                    acknowledged_count += 1
        with open(workdir / "review.csv", encoding="utf-8") as file:
            actual = {row["id"]: row["correct_label"] for row in csv.DictReader(file)}
        if actual[item["id"]] == answer:  # The last request may be saved without acknowledgement.
            expected[item["id"]] = answer
        lost_count += sum(actual[image_id] != label for image_id, label in expected.items())
    print(f"{kill_count} kills: {lost_count} of {acknowledged_count} acknowledged answers lost")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    subparsers = parser.add_subparsers(dest="benchmark", required=True)
    subparsers.add_parser("speed").add_argument("photos")
    subparsers.add_parser("pool").add_argument("--size", type=int, default=100_000)
    subparsers.add_parser("kills").add_argument("--count", type=int, default=50)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        if args.benchmark == "speed":
            with open_page(train(args.photos, directory / "run")) as page:
                time_answers(page)
                time_retraining(page)
        elif args.benchmark == "pool":
            with open_page(train_on_random_images(directory, args.size)) as page:
                time_answers(page)
        else:
            count_lost_answers(train_on_random_images(directory, 200), args.count)


if __name__ == "__main__":
    main()
