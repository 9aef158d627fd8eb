"""Output writing. A failed write raises an error and leaves the existing file intact."""

import errno
import os
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from boxwright.cli.terminal import silence_stream
from boxwright.errors import InputError, OptionError

# These paths name open file descriptors, which a rename would not update.
_DESCRIPTOR_PREFIXES = ("/dev/std", "/dev/fd/", "/proc/")
_CHUNK_SIZE = 1 << 20

type OutputContent = bytes | IO[bytes]  # a file is seekable, and is copied from offset 0


def check_output(output: Path | None, inputs: Sequence[str]) -> None:
    """Reject an `output` that is not writable or is one of `inputs`, before the job starts."""
    if output is None:
        return
    if not os.path.isdir(output.parent) or os.path.isdir(output):
        raise OptionError(
            "invalid_option", f"Cannot write {output}: expected a file in an existing directory."
        )
    if os.path.isfile(output) and any(os.path.exists(p) and output.samefile(p) for p in inputs):
        raise OptionError("invalid_option", f"-o {output} would overwrite an input.")


def write_output(content: OutputContent, output: Path | None) -> None:
    if output is None or _is_standard_output(output):
        _write_standard_output(content)
        return
    try:
        if _is_device(output):
            with output.open("wb") as device:
                _write_all(device, content)
        elif not _replace_file(Path(os.path.realpath(output)), content):
            _overwrite_file(output, content)
    except OSError as error:
        raise _build_write_error(output, error) from None


def flush_standard_output() -> None:
    with _handle_standard_output_errors():
        sys.stdout.flush()


def _write_standard_output(content: OutputContent) -> None:
    if sys.stdout.isatty() and isinstance(content, bytes) and not content.endswith(b"\n"):
        content += b"\n"
    with _handle_standard_output_errors():
        _write_all(sys.stdout.buffer, content)
        sys.stdout.flush()


def _write_all(file: IO[bytes], content: OutputContent) -> None:
    if not isinstance(content, bytes):
        content.seek(0)
        while chunk := content.read(_CHUNK_SIZE):
            _write_all(file, chunk)
        return
    rest = memoryview(content)
    while rest:  # an unbuffered file may take only a part
        rest = rest[file.write(rest) :]


@contextmanager
def _handle_standard_output_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        silence_stream(sys.stdout)
        if isinstance(error, BrokenPipeError):
            raise
        raise _build_write_error("to standard output", error) from None


def _is_standard_output(path: Path) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(sys.stdout.fileno()))
    except OSError:
        return False


def _is_device(path: Path) -> bool:
    return os.path.abspath(path).startswith(_DESCRIPTOR_PREFIXES) or (
        path.exists() and not path.is_file()
    )


def _replace_file(path: Path, content: OutputContent) -> bool:
    """Write a temporary file and rename it to `path`. Return False if a rename is impossible."""
    exists = path.exists()
    if exists and path.stat().st_nlink > 1:  # other hard links would keep the old content
        return False
    temporary_path = path.with_name(f".boxwright-{os.urandom(6).hex()}")
    try:
        with temporary_path.open("xb") as file:
            if exists:
                _copy_permissions(path, temporary_path)
            _write_all(file, content)
            file.flush()
            os.fsync(file.fileno())  # some file systems report a full disk only now
        temporary_path.replace(path)
    except OSError as error:
        # The directory is not writable, or the file is a bind mount, as with docker run -v.
        if exists and error.errno in (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY):
            return False
        raise
    finally:
        with suppress(OSError):
            temporary_path.unlink()
    return True


def _overwrite_file(path: Path, content: OutputContent) -> None:
    """Overwrite without truncating first, so a failed write can restore the old content."""
    with path.open("r+b", buffering=0) as file:
        old = file.read()
        try:
            file.seek(0)
            _write_all(file, content)
        except OSError:
            overwritten = old[: file.tell()]
            file.seek(0)
            _write_all(file, overwritten)
            file.truncate(len(old))
            raise
        file.truncate()


def _copy_permissions(old: Path, new: Path) -> None:
    os.close(os.open(old, os.O_WRONLY))  # raises if the file is read-only
    status = old.stat()
    if sys.platform != "win32":
        with suppress(OSError):  # only root may change the owner
            os.chown(new, -1, status.st_gid)
            os.chown(new, status.st_uid, -1)
    new.chmod(stat.S_IMODE(status.st_mode))


def _build_write_error(target: object, error: OSError) -> InputError:
    return InputError("unwritable_file", f"Cannot write {target}: {error.strerror}.")
