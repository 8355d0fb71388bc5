import io
import json
import shutil
import socket
import subprocess
import sys
import urllib.request

import pytest
from helpers import ROOT, read_csv_rows, start_cli
from PIL import Image

from ssl_cotrain.review.server import ReviewService, create_app

TOKEN = {"token": "secret"}


@pytest.fixture
def client(workdir):
    return create_app(ReviewService(workdir), TOKEN["token"]).test_client()


def get_state(client):
    return client.get("/api/state", query_string=TOKEN).json["state"]


def make_body(item, answer, queue="audit", run=0):
    change = {"index": item["index"], "previous": item["answer"], "answer": answer}
    return {"run": run, "queue": queue, "changes": [change]}


def post_answer(client, item, answer, headers=None, **fields):
    body = make_body(item, answer, **fields)
    return client.post("/api/answers", query_string=TOKEN, json=body, headers=headers)


def read_answers(path):
    return {row["id"]: row["correct_label"] for row in read_csv_rows(path) if row["correct_label"]}


@pytest.mark.parametrize("path", ["/", "/api/state", "/images/0/0", "/static/page.js"])
@pytest.mark.parametrize("query", [{}, {"token": "wrong"}, {"token": "é"}])
def test_every_route_requires_the_token(client, path, query):
    assert client.get(path, query_string=query).status_code == 403


def test_another_host_name_is_rejected(client):
    response = client.get("/api/state", query_string=TOKEN, headers={"Host": "other.invalid"})
    assert response.status_code == 400


@pytest.mark.parametrize("origin", ["http://other.invalid", "http://localhost:1", "null"])
def test_another_origin_cannot_answer(client, workdir, origin):
    item = get_state(client)["queues"]["audit"][0]
    assert post_answer(client, item, "1", {"Origin": origin}).status_code == 403
    assert not read_answers(workdir / "review.csv")


def test_an_image_is_served_by_index(client):
    index = get_state(client)["queues"]["audit"][0]["index"]
    response = client.get(f"/images/0/{index}", query_string=TOKEN)
    assert Image.open(io.BytesIO(response.data)).size == (8, 8)


@pytest.mark.parametrize("path", ["/images/0/9999", "/images/1/0", "/images/0/config.json"])
def test_no_other_image_is_served(client, path):
    get_state(client)
    assert client.get(path, query_string=TOKEN).status_code == 404


def test_a_table_cannot_name_a_file_outside_the_run(client, workdir, tmp_path):
    Image.new("L", (4, 4)).save(tmp_path / "private.png")
    (workdir / "suggestions.csv").write_text(f"id,label,correct_label\n{tmp_path}/private.png,,\n")
    (item,) = get_state(client)["queues"]["suggestions"]
    assert client.get(f"/images/0/{item['index']}", query_string=TOKEN).status_code == 404


@pytest.mark.parametrize(
    "body",
    [
        [],
        {"run": 0},
        {"run": 0, "queue": "x", "changes": []},
        make_body({"index": "0", "answer": None}, "1"),
    ],
)
def test_a_malformed_body_is_rejected(client, body):
    assert client.post("/api/answers", query_string=TOKEN, json=body).status_code == 400


def test_an_answer_reaches_every_table_that_lists_the_image(client, workdir):
    queues = get_state(client)["queues"]
    audit_ids = {item["id"] for item in queues["audit"]}
    item = next(item for item in queues["suggestions"] if item["id"] in audit_ids)
    post_answer(client, item, "(none)", queue="suggestions")
    for name in ("review.csv", "suggestions.csv"):
        assert read_answers(workdir / name) == {item["id"]: "(none)"}


def test_a_stale_tab_cannot_overwrite_an_answer(client, workdir):
    item = get_state(client)["queues"]["audit"][0]
    post_answer(client, item, "1")
    assert post_answer(client, item, "2").status_code == 409
    assert read_answers(workdir / "review.csv") == {item["id"]: "1"}


def test_two_servers_keep_each_others_answers(client, workdir):
    other_client = create_app(ReviewService(workdir), TOKEN["token"]).test_client()
    post_answer(client, get_state(client)["queues"]["audit"][0], "1")
    post_answer(other_client, get_state(other_client)["queues"]["audit"][1], "2")
    post_answer(client, get_state(client)["queues"]["audit"][2], "0")
    assert list(read_answers(workdir / "review.csv").values()) == ["1", "2", "0"]


def test_columns_that_a_person_added_are_kept(client, workdir):
    row = read_csv_rows(workdir / "review.csv")[0]
    text = f"id;label;correct_label;comment\n{row['id']};{row['label']};;blurred\n"
    (workdir / "review.csv").write_text(text)
    post_answer(client, get_state(client)["queues"]["audit"][0], "1")
    assert read_csv_rows(workdir / "review.csv") == [
        row | {"correct_label": "1", "comment": "blurred"}
    ]


def test_a_class_name_that_is_a_formula_stays_text(client, workdir):
    item = get_state(client)["queues"]["audit"][0]
    state = post_answer(client, item, "=1+1").json["state"]
    assert read_answers(workdir / "review.csv") == {item["id"]: "'=1+1"}
    assert state["queues"]["audit"][0]["answer"] == state["classes"][-1] == "=1+1"


@pytest.mark.parametrize("name", ["NA", " ", "a\nb", "a: b", "x" * 201])
def test_a_name_that_a_table_cannot_hold_is_rejected(client, workdir, name):
    assert post_answer(client, get_state(client)["queues"]["audit"][0], name).status_code == 400
    assert not read_answers(workdir / "review.csv")


def test_running_accuracy_equals_the_audit(client, run_cli, workdir):
    for position, item in enumerate(get_state(client)["queues"]["audit"][:12]):
        post_answer(client, item, item["label"] if position else "new class")
    run_cli("audit", workdir, workdir / "review.csv")
    report, estimate = json.loads((workdir / "audit.json").read_text()), get_state(client)["audit"]
    assert estimate["checked"] == 12
    assert estimate == {key: report[key] for key in estimate}


def test_retraining_requires_an_answer(client):
    response = client.post("/api/retrain", query_string=TOKEN, json={"run": 0})
    assert "no answers" in response.json["error"]


def test_an_acknowledged_answer_survives_a_kill(workdir):
    with start_cli("review", workdir, "--port=0", "--no-browser") as process:
        try:
            base, query = process.stdout.readline().strip().split("?")
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            item = json.load(opener.open(f"{base}api/state?{query}"))["state"]["queues"]["audit"][0]
            body, headers = json.dumps(make_body(item, "2")), {"Content-Type": "application/json"}
            opener.open(
                urllib.request.Request(f"{base}api/answers?{query}", body.encode(), headers)
            )
        finally:
            process.kill()
    assert base.startswith("http://127.0.0.1:")
    assert read_answers(workdir / "review.csv") == {item["id"]: "2"}


def test_a_port_in_use_is_reported(get_cli_error, workdir):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        assert f"--port={port}" in get_cli_error(
            "review", workdir, f"--port={port}", "--no-browser"
        )


def test_an_unfinished_run_is_rejected(get_cli_error, workdir):
    for name in ("result.json", "suggestions.csv"):
        (workdir / name).unlink()
    assert "has not finished" in get_cli_error("review", workdir, "--no-browser")


def test_the_server_does_not_import_jax():
    code = "import sys, ssl_cotrain.review.server; sys.exit('jax' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_run_with_an_empty_pool_has_empty_queues(workdir):
    (workdir / "labels.csv").write_text("id,label,confidence,accepted,ood_score\n")
    for name in ("review.csv", "suggestions.csv", "label_errors.csv"):
        (workdir / name).write_text("id,label,correct_label\n")
    state = ReviewService(workdir).get_state()
    assert (list(state["queues"].values()), state["audit"]["checked"]) == ([[], [], []], 0)


def test_a_run_of_format_version_1_opens(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "tests" / "stored" / "version_1", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    service = ReviewService(tmp_path / "chain_second")
    item = service.get_state()["queues"]["audit"][0]
    assert service.read_image(0, item["index"], 512).size == (8, 8)
