"""Temporary storage for an upload of annotations."""

import os
from contextlib import suppress
from tempfile import SpooledTemporaryFile, TemporaryFile

from boxwright.errors import BusyError, InputError, OptionError
from boxwright.limits import MIB
from boxwright.text import quote_value

_MAX_IN_MEMORY_BYTES = 16 * MIB
# Passed explicitly, because tempfile silently uses another directory when this one is unusable.
TMPDIR = os.environ.get("TMPDIR") or None


class SpooledUpload:
    """One uploaded file. It has no directory entry, so a killed server leaves nothing behind."""

    def __init__(self) -> None:
        self.file = SpooledTemporaryFile(_MAX_IN_MEMORY_BYTES, dir=TMPDIR)  # noqa: SIM115
        self.filename: str | None = None

    def close(self) -> None:
        with suppress(OSError):  # closing retries a write that has already failed
            self.file.close()

    def start_part(self, field: str, filename: str) -> None:
        if field not in ("file", ""):
            raise InputError(
                "unexpected_part",
                f"The form has a field {quote_value(field)}, and there is no option of that name. "
                "The annotations go in the field named file.",
            )
        if self.filename is not None:
            detail = "The form has a second field named file. Zip several files into one."
            raise InputError("unexpected_part", detail)
        self.filename = filename

    def write_chunk(self, chunk: memoryview) -> None:
        try:
            self.file.write(chunk)
            self.file.flush()
        except OSError as error:
            raise build_disk_error(error) from None


def check_temporary_directory() -> None:
    try:
        if TMPDIR:
            TemporaryFile(dir=TMPDIR).close()
    except OSError as error:
        detail = f"TMPDIR={quote_value(TMPDIR)}: {error.strerror}; expected a writable directory."
        raise OptionError("invalid_setting", detail) from None


def build_disk_error(error: OSError) -> BusyError:
    # `error.strerror` can list the server's directories.
    reason = os.strerror(error.errno) if error.errno else "the write failed"
    detail = f"The server cannot write to the disk of its temporary directory (TMPDIR): {reason}."
    return BusyError("overloaded", detail)
