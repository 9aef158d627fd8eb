"""HTTP requests to a server, with retries. Its problem responses are raised as exceptions."""

import random
import ssl
import time
from dataclasses import astuple
from typing import Any
from urllib.parse import urlencode

import httpx
import msgspec
import numpy as np
from pydantic import ValidationError

from boxwright import errors
from boxwright.options import FILE_OPTIONS, OptionFile, Options, format_list

type Query = dict[str, str | OptionFile]

RESULT_PARSE_ERRORS = (ValidationError, msgspec.DecodeError, LookupError, TypeError)
_MAX_RETRY_DELAY_SECONDS = 30
_MAX_QUERY_LENGTH = 4096  # proxies commonly reject a request line of over 8 KiB


class Connection:
    def __init__(self, url: str, api_key: str | None, retries: int, timeout: float) -> None:
        self._retries, api_key = retries, (api_key or "").strip()  # as the server strips its own
        url = url if "://" in url else f"http://{url}"
        try:
            self._http = httpx.Client(
                base_url=url,
                headers={b"Authorization": f"Bearer {api_key}".encode()} if api_key else None,
                timeout=httpx.Timeout(timeout, connect=10),
                # Loading the CA bundle is slow, so plain HTTP gets a context that trusts no CA.
                verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if url.startswith("http:") else True,
            )
        except httpx.InvalidURL as error:
            detail = f"The server's URL is not valid: {error}"
            raise errors.OptionError("invalid_option", detail) from None

    def close(self) -> None:
        self._http.close()

    def post_request(self, route: str, params: Query, **body: Any) -> bytes:
        """Return the response's content. `body` holds httpx's `content`, `files` or `headers`."""
        arguments = _build_request_arguments(params, body)
        response = self._send_request(route, arguments)
        for attempt in range(self._retries):
            if response.status_code != httpx.codes.SERVICE_UNAVAILABLE:
                break
            retry_after = response.headers.get("Retry-After", "")
            delay = int(retry_after) if retry_after.isdecimal() else 1
            time.sleep(min(delay * (1 + random.random() * attempt), _MAX_RETRY_DELAY_SECONDS))
            response = self._send_request(route, arguments)
        if response.status_code == httpx.codes.OK:
            return response.content
        try:
            problem = response.json()
            name = problem["type"].removeprefix(errors.PROBLEM_TYPE_PREFIX)
            corrections = problem.get("option_names", ()), problem.get("suggestions", ())
            error = errors.build_error(name, problem["code"], problem["detail"], *corrections)
        except ValueError, LookupError, TypeError, AttributeError:
            error = self.build_response_error(response.status_code)
        raise error

    def build_response_error(self, status: int) -> errors.BoxwrightError:
        is_busy = status == httpx.codes.SERVICE_UNAVAILABLE
        detail = f"{self._public_url} returned status {status}, but not a Boxwright response."
        return (errors.BusyError if is_busy else errors.ServerError)("unexpected_response", detail)

    def _send_request(self, route: str, arguments: dict[str, Any]) -> httpx.Response:
        try:
            return self._http.post(route, **arguments)
        except httpx.LocalProtocolError:  # its message would quote the header with the API key
            reason = "a header is not valid"
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            reason = str(error)
        raise errors.ServerError("unreachable", f"No answer from {self._public_url}: {reason}")

    @property
    def _public_url(self) -> httpx.URL:
        return self._http.base_url.copy_with(userinfo=b"")


def _build_request_arguments(query: Query, body: dict[str, Any]) -> dict[str, Any]:
    """Put options in the URL, or in a form if one is a file or the URL would be too long."""
    texts = {name: value for name, value in query.items() if isinstance(value, str)}
    files = {name: astuple(value) for name, value in query.items() if isinstance(value, OptionFile)}
    fits_in_url = len(urlencode(texts)) <= _MAX_QUERY_LENGTH
    if fits_in_url and not files:
        return {"params": texts, **body}
    files |= body.get("files") or {"file": ("upload", b"".join(body["content"]))}
    return {"params" if fits_in_url else "data": texts, "files": files}


def build_query(options: Options) -> Query:
    """Return every option that was set, because a default can depend on the model."""
    return {
        name: getattr(options, name) if name in FILE_OPTIONS else _format_value(value)
        for name, value in options.model_dump(exclude_unset=True, exclude_none=True).items()
    }


def _format_value(value: object) -> str:
    if not isinstance(value, list):
        return str(value)
    return format_list(np.ravel(value) if value and isinstance(value[0], tuple) else value)
