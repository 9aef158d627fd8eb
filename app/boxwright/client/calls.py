"""`Client`: the two calls of the local API, with the same results and errors.

Each method imports its own job, so a program that only decodes never loads the annotation readers.
"""

from typing import TYPE_CHECKING, Self, Unpack

from boxwright.client.connection import Connection
from boxwright.limits import Limits
from boxwright.options import read_file_options

if TYPE_CHECKING:
    from boxwright.anchors.result import AnchorResult
    from boxwright.anchors.source import Source
    from boxwright.decoding.output.result import DecodeResult
    from boxwright.keywords import AnchorKeywords, DecodeKeywords
    from boxwright.tensors.runtimes import Outputs


class Client:
    """A connection to a Boxwright server.

    Args:
        url: The server's base URL, such as `http://localhost:8000`.
        api_key: The server's `BOXWRIGHT_API_KEY`, if it has one.
        retries: How many times to retry a 503 response before raising `BusyError`.
        timeout: The longest wait for each read or write, in seconds.
    """

    def __init__(
        self, url: str, *, api_key: str | None = None, retries: int = 4, timeout: float = 330
    ) -> None:
        self._server = Connection(url, api_key, retries, timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._server.close()

    def fit_anchors(self, source: Source, **options: Unpack[AnchorKeywords]) -> AnchorResult:
        """As `boxwright.fit_anchors`. To render a plot, request it here by `format` or `attach`."""
        from boxwright.anchors.options import AnchorOptions
        from boxwright.client import anchors

        values = read_file_options(options, Limits.from_environment())
        return anchors.fit_anchors(self._server, source, AnchorOptions.parse_values(values))

    def decode(self, tensors: Outputs, **options: Unpack[DecodeKeywords]) -> DecodeResult:
        """As `boxwright.decode`."""
        from boxwright.client import decode
        from boxwright.decoding.pipeline import parse_keywords

        parsed = parse_keywords(options, Limits.from_environment())
        return decode.decode(self._server, tensors, parsed)
