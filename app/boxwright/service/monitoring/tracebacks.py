"""Unexpected errors, formatted for the log."""

import traceback


class WorkerError(Exception):
    """An unexpected error in a worker. Its arguments are the lines from `describe_error`."""


def describe_error(error: Exception) -> list[str]:
    """Return the class name and the stack. The message is omitted: it may quote the upload."""
    if isinstance(error, WorkerError):
        return list(error.args)
    return [type(error).__name__, *traceback.format_tb(error.__traceback__)]
