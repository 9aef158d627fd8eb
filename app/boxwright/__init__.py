"""Anchors from annotations, and detections from a detector's raw tensors."""

from importlib import import_module
from typing import TYPE_CHECKING

from boxwright.errors import (
    AuthenticationError,
    BoxwrightError,
    BusyError,
    InputError,
    LimitError,
    Notice,
    OptionError,
    ServerError,
    UnsupportedError,
)

if TYPE_CHECKING:
    from boxwright.anchors.pipeline import fit_anchors
    from boxwright.anchors.result import AnchorResult
    from boxwright.client.calls import Client
    from boxwright.decoding.output.result import DecodeResult, Detections
    from boxwright.decoding.pipeline import decode

__version__ = "0.1.0"

__all__ = [
    "AnchorResult",
    "AuthenticationError",
    "BoxwrightError",
    "BusyError",
    "Client",
    "DecodeResult",
    "Detections",
    "InputError",
    "LimitError",
    "Notice",
    "OptionError",
    "ServerError",
    "UnsupportedError",
    "decode",
    "fit_anchors",
]

# Loaded on first use, so that each command pays only for its own job.
_LAZY_MODULES = {
    "AnchorResult": "anchors.result",
    "Client": "client.calls",
    "DecodeResult": "decoding.output.result",
    "Detections": "decoding.output.result",
    "decode": "decoding.pipeline",
    "fit_anchors": "anchors.pipeline",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY_MODULES:
            raise AttributeError(f"module 'boxwright' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"boxwright.{_LAZY_MODULES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
