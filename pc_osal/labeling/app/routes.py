"""The app's HTTP interface and its access control."""

import secrets
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp, Receive, Scope, Send

from pc_osal.errors import InputError, format_error
from pc_osal.labeling.app import messages
from pc_osal.labeling.app.media import MediaRenderer
from pc_osal.labeling.app.synchronization import Synchronizer
from pc_osal.labeling.page import render_page
from pc_osal.labeling.projects.base import BaseProject

_MAX_REQUEST_BYTES = 2**22
# Any port is accepted, because a forwarded port may differ from the server's.
_LOOPBACK_HOSTS = ["127.0.0.1", "localhost", "[::1]"]
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'nonce-{0}'; style-src 'nonce-{0}'; img-src 'self' data:;"
    " connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


def create_application(
    project: BaseProject,
    synchronizer: Synchronizer,
    token: str,
    page_data: dict[str, Any],
    stop_server: Callable[[], None],
) -> Starlette:
    """Return the app, under the URL path `/<token>/`."""
    renderer = MediaRenderer(project, synchronizer)

    def call_worker(method: str, *arguments: object) -> Any:
        if synchronizer.learner is None:
            raise InputError(f"This needs the model. Run `{project.modality.command} app`.")
        return synchronizer.learner.call_worker(method, *arguments)

    def get_page(request: Request) -> Response:
        nonce = secrets.token_urlsafe()
        headers = {
            "Cache-Control": "no-store",
            "Content-Security-Policy": _CONTENT_SECURITY_POLICY.format(nonce),
            "Referrer-Policy": "same-origin",
        }
        return HTMLResponse(
            render_page("served", project.modality.medium, page_data, nonce), headers=headers
        )

    def get_media(request: Request) -> Response:
        content, media_type = renderer.render_sample(**request.path_params)
        headers = {"Cache-Control": "private, max-age=3600"}
        return Response(content, headers=headers, media_type=media_type)

    def find_samples(message: messages.FindMessage) -> object:
        if (sample_ids := synchronizer.list_samples(message.selector)) is not None:
            return [{"id": sample_id} for sample_id in sample_ids]
        return call_worker("find_samples", message.selector, message.count)

    def create_download(message: messages.DownloadMessage) -> Response:
        if message.name in ("predictions.csv", "model.npz"):
            return Response(call_worker("create_download", message.name))
        with TemporaryDirectory() as directory:
            project.save_labels(
                path := Path(directory, message.name), message.name == "history.csv"
            )
            return Response(path.read_bytes())

    def sort_files(message: messages.SortMessage) -> str:
        directory = Path(message.output_directory.strip()).expanduser().absolute()
        return call_worker("sort_files", directory)

    def edit_classes(message: messages.ClassesMessage) -> list[str]:
        return project.configure(**message.model_dump())

    def finish_session(message: messages.ClientMessage) -> bool:
        """Stop the server unless another tab uses it; return whether it stops."""
        if is_last := synchronizer.remove_client(message):
            stop_server()
        return is_last

    routes = [
        Route("/", get_page),
        Route("/media/{kind}/{sample_id}", get_media),
        _create_post_route("/sync", messages.SyncMessage, synchronizer.synchronize_tab),
        _create_post_route("/find", messages.FindMessage, find_samples),
        _create_post_route("/classes", messages.ClassesMessage, edit_classes),
        _create_post_route("/download", messages.DownloadMessage, create_download),
        _create_post_route("/sort", messages.SortMessage, sort_files),
        _create_post_route("/leave", messages.ClientMessage, synchronizer.remove_client),
        _create_post_route("/finish", messages.ClientMessage, finish_session),
    ]
    errors = InputError, OSError, MemoryError, ValidationError, ClientDisconnect
    return Starlette(
        routes=[Mount(f"/{token}", routes=routes)],
        middleware=[
            Middleware(TrustedHostMiddleware, allowed_hosts=_LOOPBACK_HOSTS),
            Middleware(_AccessMiddleware, token),
        ],
        exception_handlers=dict.fromkeys(errors, _create_error_response),
        max_body_size=_MAX_REQUEST_BYTES,
    )


def _create_post_route[Body: messages.Message](
    path: str, message_type: type[Body], handler: Callable[[Body], object]
) -> Route:
    async def handle_request(request: Request) -> Response:
        message = message_type.model_validate_json(await request.body() or b"{}")
        result = await run_in_threadpool(handler, message)
        return result if isinstance(result, Response) else JSONResponse(result)

    return Route(path, handle_request, methods=["POST"])


def _create_error_response(request: Request, error: Exception) -> Response:
    text = format_error(error).encode("utf-8", "backslashreplace")
    return PlainTextResponse(text, HTTPStatus.BAD_REQUEST)


class _AccessMiddleware:
    """Requires the token, because other local users and web pages can reach the port."""

    def __init__(self, application: ASGIApp, token: str) -> None:
        self._application, self._token = application, token.encode()

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        headers, application = Headers(scope=scope), self._application
        own_origin = f"http://{headers['host']}"
        if not secrets.compare_digest(scope["raw_path"][1:].partition(b"/")[0], self._token):
            text = "The URL lacks the app's token. Open the full URL that the command printed."
            application = PlainTextResponse(text, HTTPStatus.FORBIDDEN)
        elif (origin := headers.get("origin", own_origin)) != own_origin:
            text = f"The Origin header must be {own_origin}; got {origin}."
            application = PlainTextResponse(text, HTTPStatus.FORBIDDEN)
        return application(scope, receive, send)
