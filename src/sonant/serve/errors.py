"""Error responses, in the format of OpenAI's API."""

from collections.abc import Collection
from typing import Any

from starlette.responses import JSONResponse

# For each code: the HTTP status, and the close code of a WebSocket that is already open.
_STATUS_CODES = {
    "invalid_value": (400, 1008),
    "invalid_message": (400, 1007),
    "invalid_audio": (400, 1003),
    "string_above_max_length": (400, 1008),
    "input_audio_buffer_commit_empty": (400, 1008),
    "invalid_api_key": (401, 1008),
    "forbidden_origin": (403, 1008),
    "forbidden_host": (403, 1008),
    "not_found": (404, 1008),
    "model_not_found": (404, 1008),
    "no_voice": (404, 1008),
    "method_not_allowed": (405, 1008),
    "idle_timeout": (408, 4408),
    "request_too_large": (413, 1009),
    "audio_too_long": (413, 4413),
    "rate_limit_exceeded": (429, 1013),
    "internal_error": (500, 1011),
    "starting": (503, 1013),
    "no_recognizer": (503, 1011),
    "draining": (503, 1001),
    "insufficient_storage": (507, 1011),
}


class HTTPError(Exception):
    """An error for the client, over HTTP or a WebSocket. Its message reveals no server detail.

    Args:
        param: The field of the request that is at fault.
    """

    def __init__(self, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.code, self.param = code, param
        self.status, self.close_code = _STATUS_CODES[code]

    @classmethod
    def internal(cls) -> "HTTPError":
        return cls("internal_error", "The server failed. Its log has the cause.")

    def body(self) -> dict[str, Any]:
        kind = "rate_limit_error" if self.status == 429 else "invalid_request_error"
        error = {
            "message": str(self).encode(errors="backslashreplace").decode(),
            "type": "server_error" if self.status >= 500 else kind,
            "param": self.param,
            "code": self.code,
        }
        return {"error": error}

    def response(self) -> JSONResponse:
        headers = {
            401: {"WWW-Authenticate": "Bearer"},
            408: {"Connection": "close"},
            429: {"Retry-After": "2"},
            503: {"Retry-After": "5"},
        }
        return JSONResponse(self.body(), self.status, headers.get(self.status))


def check_choice(field: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        message = f"{field} must be one of {', '.join(choices)}, not {str(value)[:40]!r}."
        raise HTTPError("invalid_value", message, field)
