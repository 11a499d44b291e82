"""Metrics for Prometheus, and the log of requests. Neither holds any text of a client's."""

import logging
import time
from collections.abc import Collection, Mapping
from functools import partial

import prometheus_client as prometheus
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_LOG = logging.getLogger(__name__)
# Monitors ask for these every few seconds.
_POLLED = ("/health", "/metrics")
_METHODS = ("GET", "HEAD", "POST", "OPTIONS", "WEBSOCKET")
_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1_800)


class Metrics:
    """Those of one server. `active` is its count of requests, by their kind."""

    def __init__(self, active: Mapping[str, int]) -> None:
        self._registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        counter = partial(prometheus.Counter, namespace="sonant", registry=registry)
        histogram = partial(
            prometheus.Histogram, namespace="sonant", registry=registry, buckets=_BUCKETS
        )
        self.requests = counter("requests", "Requests that have ended.", ["route", "status"])
        self.request_seconds = histogram("request_seconds", "How long they took.", ["route"])
        self.audio_seconds = counter("audio_seconds", "Audio that was recognised.", ["kind"])
        self.stream_lag_seconds = histogram(
            "stream_lag_seconds", "From the arrival of a stream's message until it is dealt with."
        )
        gauge = prometheus.Gauge("sonant_active", "Slots in use.", ["kind"], registry=registry)
        for kind in active:
            gauge.labels(kind).set_function(partial(active.__getitem__, kind))
            self.audio_seconds.labels(kind)

    def response(self) -> Response:
        text = prometheus.generate_latest(self._registry)
        return Response(text, media_type="text/plain; version=0.0.4")


class MonitoringMiddleware:
    """Counts and logs each request as it ends, by which of `paths` it asked for.

    A WebSocket's status is its close code. That of a client who left without an answer is 499.
    """

    def __init__(self, app: ASGIApp, metrics: Metrics, paths: Collection[str]) -> None:
        self._app, self._metrics, self._paths = app, metrics, paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        status, began, route = 499, time.monotonic(), self._route(scope["path"])

        async def send_and_note(message: Message) -> None:
            nonlocal status
            status = message.get("status") or message.get("code") or status
            await send(message)

        async def receive_and_note() -> Message:
            nonlocal status
            message = await receive()
            if status == 499 and message.get("code") == 1000:  # The client has closed properly.
                status = 1000
            return message

        try:
            await self._app(scope, receive_and_note, send_and_note)
        finally:
            seconds, method = time.monotonic() - began, scope.get("method", "WEBSOCKET")
            self._metrics.requests.labels(route, status).inc()
            self._metrics.request_seconds.labels(route).observe(seconds)
            _LOG.log(
                logging.DEBUG if route in _POLLED else logging.INFO,
                "%s %s %s %d %.3f s",
                (scope.get("client") or "-")[0],
                method if method in _METHODS else "OTHER",
                route,
                status,
                seconds,
            )

    def _route(self, path: str) -> str:
        """A client can make up no label, nor write into the log."""
        if path in self._paths:
            return path
        return next((f"{x}*" for x in ("/page/", "/v1/models/") if path.startswith(x)), "other")
