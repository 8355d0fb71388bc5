"""Serves the review page on the loopback interface, to the holder of a token."""

import contextlib
import io
import logging
import secrets
import signal
import threading
import webbrowser
from http import HTTPStatus
from pathlib import Path

import flask
import waitress
from flask.typing import ResponseReturnValue
from PIL import Image
from werkzeug.exceptions import BadRequest, Forbidden, HTTPException, NotFound

from ssl_cotrain.array_types import Json
from ssl_cotrain.errors import UserError
from ssl_cotrain.review.retraining import TrainingProcess, summarize_retraining
from ssl_cotrain.review.session import QUEUE_FILES, AnswerChange, ConflictError, ReviewSession

log = logging.getLogger(__name__)

_HOST = "127.0.0.1"
_MAX_PORT = 65535
_MAX_REQUEST_BYTES = 2**20
# A browser opens six connections, so an answer never waits for a thread behind images.
_THREAD_COUNT = 8
_IMAGE_SIDES = {"small": 512, "large": 1280}
_JPEG_QUALITY = 88
_IMAGE_CACHE_CONTROL = "private, max-age=3600"
_RESPONSE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class ReviewService:
    """The run under review, which Retrain replaces with the new one. It is thread-safe.

    Args:
        workdir: The first run.
        config: The value of `--config` for Retrain, if any.
    """

    def __init__(self, workdir: Path, config: str | None = None) -> None:
        self._config = config
        self._lock = threading.Lock()
        self._array_lock = threading.Lock()
        self._session = ReviewSession(workdir)
        self._run_index = 0
        self._process: TrainingProcess | None = None
        self._retraining_status: dict[str, Json] | None = None

    def get_state(self) -> dict[str, Json]:
        """Returns all that the page shows."""
        with self._lock:
            self._poll_retraining()
            service_state = {"run": self._run_index, "retraining": self._retraining_status}
            return self._session.get_state() | service_state

    def _poll_retraining(self) -> None:
        if self._process is None:
            return
        self._retraining_status = status = self._process.get_status()
        if status["status"] == "running":
            return
        process, self._process = self._process, None
        process.close()
        if status["status"] == "finished":
            session = ReviewSession(process.workdir)
            status["summary"] = summarize_retraining(self._session, session)
            self._session, self._run_index = session, self._run_index + 1
            log.info("Now reviewing %s", session.workdir)

    def _check_accepts_changes(self, run_index: int) -> None:
        self._poll_retraining()
        if self._process is not None or run_index != self._run_index:
            raise ConflictError("Not saved: another tab has started a new run.")

    def save_answers(self, run_index: int, queue: str, changes: list[AnswerChange]) -> None:
        """Calls `ReviewSession.save_answers`, if `run_index` is still the run under review."""
        with self._lock:
            self._check_accepts_changes(run_index)
            self._session.save_answers(queue, changes)

    def start_retraining(self, run_index: int) -> None:
        """Starts training a new run, if `run_index` is still the run under review."""
        with self._lock:
            self._check_accepts_changes(run_index)
            self._process = TrainingProcess(self._session, self._config)

    def read_image(self, run_index: int, index: int, max_side: int) -> Image.Image | None:
        """Returns a queued image, or None if there is no such image or it cannot be read."""
        with self._lock:
            session = self._session
            if run_index != self._run_index or index >= len(session.image_ids):
                return None
        image_id = session.image_ids[index]
        with contextlib.suppress(UserError):
            # The first image of an array loads that array, which must not happen in each thread.
            is_file = session.images.get_path(image_id) is not None
            with contextlib.nullcontext() if is_file else self._array_lock:
                return session.images.read_image(image_id, max_side)
        return None

    def close(self) -> None:
        """Ends any retraining."""
        with self._lock:
            if self._process is not None:
                self._process.close()


def _parse_change(change: Json) -> AnswerChange:
    match change:
        case {
            "index": int(index),
            "previous": str() | None as previous,
            "answer": str() | None as answer,
        }:
            return AnswerChange(index, previous, answer)
    raise BadRequest("A change needs an integer index, and previous and answer as strings or null.")


def create_app(service: ReviewService, token: str) -> flask.Flask:
    """Builds the WSGI application.

    Args:
        service: The run under review.
        token: The value that every request must have in its `token` parameter.

    Returns:
        The application.
    """
    app = flask.Flask(__name__, template_folder=".")
    # Another site can point its own name at 127.0.0.1, but the Host header then shows that name.
    app.config["TRUSTED_HOSTS"] = [_HOST, "localhost"]

    @app.before_request
    def authorize_request() -> None:
        request, own_origin = flask.request, f"http://{flask.request.host}"
        if request.headers.get("Origin", own_origin) != own_origin:
            raise Forbidden("The request comes from another origin.")
        if not secrets.compare_digest(request.args.get("token", "").encode(), token.encode()):
            raise Forbidden("The token is invalid. Open the URL that ssl-cotrain review printed.")

    @app.after_request
    def add_headers(response: flask.Response) -> flask.Response:
        response.headers.update(_RESPONSE_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    @app.errorhandler(HTTPException)
    def report_http_error(error: HTTPException) -> ResponseReturnValue:
        return {"error": error.description}, error.code or HTTPStatus.INTERNAL_SERVER_ERROR

    @app.errorhandler(UserError)
    def report_user_error(error: UserError) -> ResponseReturnValue:
        if isinstance(error, ConflictError):
            return {"error": str(error), "state": service.get_state()}, HTTPStatus.CONFLICT
        return {"error": str(error)}, HTTPStatus.BAD_REQUEST

    @app.get("/")
    def get_page() -> ResponseReturnValue:
        return flask.render_template("page.html", token=token)

    @app.get("/api/state")
    def get_state() -> ResponseReturnValue:
        return {"state": service.get_state()}

    @app.post("/api/answers")
    def post_answers() -> ResponseReturnValue:
        match flask.request.json:
            case {"run": int(run), "queue": str(queue), "changes": list(changes)} if (
                queue in QUEUE_FILES
            ):
                service.save_answers(run, queue, list(map(_parse_change, changes)))
                return get_state()
        raise BadRequest("The body needs run, a valid queue and a list of changes.")

    @app.post("/api/retrain")
    def post_retrain() -> ResponseReturnValue:
        match flask.request.json:
            case {"run": int(run)}:
                service.start_retraining(run)
                return get_state()
        raise BadRequest("The body needs run.")

    @app.get("/images/<int:run_index>/<int:index>")
    def get_image(run_index: int, index: int) -> ResponseReturnValue:
        max_side = _IMAGE_SIDES.get(flask.request.args.get("size", ""), _IMAGE_SIDES["large"])
        if (image := service.read_image(run_index, index, max_side)) is None:
            raise NotFound("The run has no such image.")
        file = io.BytesIO()
        image.convert("RGB").save(file, "jpeg", quality=_JPEG_QUALITY, subsampling=0)
        return file.getvalue(), {
            "Content-Type": "image/jpeg",
            "Cache-Control": _IMAGE_CACHE_CONTROL,
        }

    return app


def serve_workdir(workdir: Path, *, port: int, open_browser: bool, config: str | None) -> None:
    """Prints the page's URL on standard output, and serves it until SIGINT or SIGTERM.

    Args:
        workdir: The run to review.
        port: On 127.0.0.1; 0 takes a free one.
        open_browser: Whether to open the page in the default browser.
        config: The value of `--config` for Retrain, if any.
    """
    if not 0 <= port <= _MAX_PORT:
        raise UserError(f"--port must be between 0 and {_MAX_PORT}, got {port}.")
    service, token = ReviewService(workdir, config), secrets.token_urlsafe()
    service.get_state()  # An invalid table is reported in the terminal.
    try:
        server = waitress.create_server(
            create_app(service, token),
            host=_HOST,
            port=port,
            threads=_THREAD_COUNT,
            max_request_body_size=_MAX_REQUEST_BYTES,
        )
    except OSError as error:
        raise UserError(f"Cannot listen on --port={port}: {error.strerror}.") from error
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    url = f"http://{_HOST}:{server.effective_port}/?token={token}"
    print(url, flush=True)
    log.info("Reviewing %s. Each answer is saved at once. Press Ctrl+C to stop.", workdir)
    if open_browser:  # A text browser would block the calling thread.
        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
    with contextlib.closing(service):
        server.run()
