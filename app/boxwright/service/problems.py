"""Errors as HTTP responses: RFC 9457 problems, or the Open Inference Protocol's error object."""

from dataclasses import dataclass, replace
from http import HTTPStatus
from typing import Any

import msgspec
from fastapi import Request, Response
from starlette.exceptions import HTTPException

from boxwright import errors

MEDIA_TYPE = "application/problem+json"
CLIENT_CLOSED_STATUS = 499  # nginx's convention; it is only logged

_STATUS_BY_CODE = {
    "bad_request": 400,
    "unknown_model": 404,
    "upload_timeout": 408,
    "headers_too_large": 431,
    "client_gone": CLIENT_CLOSED_STATUS,
}
# Each class is one problem type, and RFC 9457 requires one title for each. Subclasses come first.
_STATUS_AND_TITLE = {
    errors.AuthenticationError: (401, "Authentication failed"),
    errors.LimitError: (413, "Limit exceeded"),
    errors.UnsupportedError: (415, "Unsupported input"),
    errors.InputError: (422, "Invalid input"),
    errors.OptionError: (422, "Invalid option"),
    errors.BusyError: (503, "Server busy"),
    errors.BoxwrightError: (500, "Server error"),
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}
# curl sends no Content-Type without a body, and the other with -d, which corrupts binary files.
_CURL_CONTENT_TYPES = ("", "application/x-www-form-urlencoded")
_CURL_MISTAKE_CODES = ("empty_input", "damaged_archive", "damaged_tensor", "unsupported_payload")
_CURL_ADVICE = "With curl, send a file by -F file=@NAME or --data-binary @NAME."


@dataclass(frozen=True)
class Problem:
    """An error, as RFC 9457 problem details."""

    type: str
    """`urn:boxwright:` and the name of the Python exception class, or `about:blank`."""
    title: str
    """A summary of the type."""
    status: int
    """The HTTP status code."""
    code: str
    """A stable identifier of the cause, such as `invalid_option`."""
    detail: str
    """What was found and what was expected. The wording may change between releases."""
    option_names: list[str]
    """The options that are missing or at fault."""
    suggestions: list[dict[str, Any]]
    """Alternative corrections. Each maps options to the values to set; null removes an option."""


@dataclass(frozen=True)
class InferenceError:
    error: str
    """What was found and what was expected."""


def build_problem(error: Exception) -> Problem:
    if isinstance(error, errors.BoxwrightError):
        error_class = next(cls for cls in _STATUS_AND_TITLE if isinstance(error, cls))
        status, title = _STATUS_AND_TITLE[error_class]
        uri = errors.PROBLEM_TYPE_PREFIX + error_class.__name__
        fields = error.code, error.detail, error.option_names, error.suggestions
        return Problem(uri, title, _STATUS_BY_CODE.get(error.code, status), *fields)
    status, code = 500, "internal_error"
    detail = "This is a bug in Boxwright. The server's log has it under this X-Request-ID."
    if isinstance(error, HTTPException):
        status, detail = error.status_code, f"{error.detail}. The routes are listed at /docs."
        code = HTTPStatus(status).name.lower()
    return Problem("about:blank", HTTPStatus(status).phrase, status, code, detail, [], [])


def build_error_response(problem: Problem, path: str) -> Response:
    """Encode `problem` in the format of the route at `path`."""
    content = InferenceError(problem.detail) if path.startswith("/v2") else problem
    media_type = MEDIA_TYPE if content is problem else "application/json"
    headers = _HEADERS.get(problem.status)
    return Response(msgspec.json.encode(content), problem.status, headers, media_type)


async def handle_error(request: Request, error: Exception) -> Response:
    problem = build_problem(error)
    request.state.log["code"] = problem.code
    may_be_curl = request.headers.get("content-type", "") in _CURL_CONTENT_TYPES
    if may_be_curl and problem.code in _CURL_MISTAKE_CODES:
        problem = replace(problem, detail=f"{problem.detail} {_CURL_ADVICE}")
    path = request.scope["path"].removeprefix(request.scope.get("root_path", ""))
    response = build_error_response(problem, path)
    if isinstance(error, HTTPException):
        response.headers.update(error.headers or {})
    return response
