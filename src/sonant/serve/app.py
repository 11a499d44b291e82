"""The ASGI application: its routers, middleware and error handler, and the small routes."""

import time
from pathlib import Path
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response, WebSocket
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, HTTPConnection
from starlette.types import ASGIApp

from sonant.serve import realtime, speech, streaming, transcriptions
from sonant.serve.errors import HTTPError
from sonant.serve.middleware import APIKeyMiddleware, OriginMiddleware
from sonant.serve.monitoring import MonitoringMiddleware
from sonant.serve.service import Service
from sonant.serve.transcriptions import WARNING_HEADER

_PAGE = Path(__file__).parent / "page"

router = APIRouter()


def make_app(service: Service, is_loopback: bool) -> ASGIApp:
    # Without a schema there are no documentation pages, which would load scripts from a CDN.
    api = FastAPI(openapi_url=None, redirect_slashes=False)
    api.state.service, api.state.started = service, int(time.time())
    routers = transcriptions.router, speech.router, streaming.router, realtime.router, router
    for each in routers:
        api.include_router(each)
    api.mount("/page", StaticFiles(directory=_PAGE))
    for kind in (HTTPError, HTTPException, ClientDisconnect, Exception):
        api.add_exception_handler(kind, _handle_error)
    settings = service.settings
    app: ASGIApp = APIKeyMiddleware(api, settings.api_key) if settings.api_key else api
    if settings.origins:  # Outside the key's check, since a preflight has no key.
        app = CORSMiddleware(
            app,
            allow_origins=settings.origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            expose_headers=[speech.UNKNOWN_HEADER, speech.STOPPED_HEADER, WARNING_HEADER],
        )
    paths = {getattr(route, "path", "") for each in routers for route in each.routes}
    app = OriginMiddleware(app, settings, is_loopback)
    return MonitoringMiddleware(app, service.metrics, paths)


@router.api_route("/", methods=["GET", "HEAD"])
async def show_page() -> Response:
    return FileResponse(_PAGE / "index.html")


@router.api_route("/health", methods=["GET", "HEAD"])
async def check_health(request: Request) -> Response:
    service: Service = request.app.state.service
    body = {"status": "ready", **service.active, "voice": service.voice is not None}
    try:
        service.require_ready()
    except HTTPError as error:
        return JSONResponse(body | {"status": error.code} | error.body(), error.status)
    return JSONResponse(body)


@router.get("/metrics")
async def show_metrics(request: Request) -> Response:
    service: Service = request.app.state.service
    return service.metrics.response()


@router.get("/v1/models")
async def list_models(request: Request) -> Response:
    return JSONResponse({"object": "list", "data": _models(request)})


@router.get("/v1/models/{name:path}")
async def retrieve_model(request: Request, name: str) -> Response:
    models = {each["id"]: each for each in _models(request)}
    if name not in models:
        message = f"There is no model {name[:200]!r}. This server has {' and '.join(models)}."
        raise HTTPError("model_not_found", message, "model")
    return JSONResponse(models[name])


def _models(request: Request) -> list[dict[str, Any]]:
    """The recogniser, with its languages once it is loaded, and any voice."""
    service: Service = request.app.state.service
    facts = {"object": "model", "created": request.app.state.started, "owned_by": "sonant"}
    languages = service.recognizer.languages if service.has_recognizer else ()
    models = [{"id": service.settings.model_name, **facts, "languages": languages}]
    if service.voice is not None:
        models.append({"id": service.settings.voice_name, **facts})
    return models


@router.websocket("/{path:path}")
async def reject_socket(socket: WebSocket) -> None:
    error = HTTPError("not_found", "There is no WebSocket here. Try /v1/stream or /v1/realtime.")
    await socket.send_denial_response(error.response())


async def _handle_error(connection: HTTPConnection, error: Exception) -> Response:
    """Starlette raises an unexpected error again afterwards, and uvicorn logs it."""
    route = f"{connection.scope.get('method')} {connection.scope['path'][:200]}"
    match error:
        case HTTPError():
            return error.response()
        case ClientDisconnect():
            return Response(status_code=499)  # Nobody is there to read it, but it is logged.
        case HTTPException(status_code=404):
            fix = (
                "Post recordings to /v1/audio/transcriptions and texts to /v1/audio/speech, or "
                "open a WebSocket at /v1/stream."
            )
            return HTTPError("not_found", f"There is no {route}. {fix}").response()
        case HTTPException(status_code=405):
            allowed = (error.headers or {}).get("Allow", "GET")
            message = f"There is no {route}. Use {allowed}."
            response = HTTPError("method_not_allowed", message).response()
            response.headers["Allow"] = allowed
            return response
        case HTTPException():
            message = f"The request is malformed: {error.detail}"
            return HTTPError("invalid_value", message).response()
        case _:
            return HTTPError.internal().response()
