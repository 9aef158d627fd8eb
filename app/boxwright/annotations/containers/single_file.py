"""One annotation file."""

import re
from collections.abc import Iterator, Sequence

from boxwright.annotations.containers.base import Container
from boxwright.annotations.containers.paths import (
    ANNOTATION_SUFFIXES,
    get_basename,
    get_suffix,
    normalize_path,
)
from boxwright.annotations.formats.syntax.csv_layout import is_csv_table
from boxwright.errors import UnsupportedError
from boxwright.io.files import Buffer, Content
from boxwright.limits import Limits
from boxwright.text import decode_text, normalize_file_name

_SUFFIX_BY_FIRST_CHARACTER = {"<": "xml", "{": "json", "[": "json"}
_MAX_CONTROL_FRACTION = 0.01  # compressed data has about 0.08


class SingleFileContainer(Container):
    """The content determines the suffix, because a raw upload has no name."""

    def __init__(self, data: Buffer, name: str, limits: Limits) -> None:
        prefix = decode_text(bytes(data[:4096])).lstrip()
        name = normalize_path(get_basename(normalize_file_name(name)).lstrip(".")) or "upload"
        suffix = _SUFFIX_BY_FIRST_CHARACTER.get(prefix[:1], get_suffix(name))
        if suffix not in ANNOTATION_SUFFIXES:
            _check_text(prefix)
            suffix = "csv" if is_csv_table(prefix) else "txt"
        super().__init__([name if get_suffix(name) == suffix else f"{name}.{suffix}"], limits)
        self.check_sizes(len(data), len(data))
        self._data = data

    def read_files(self, paths: Sequence[str]) -> Iterator[Content | None]:
        return (self._data[:] for _ in paths)


def _check_text(prefix: str) -> None:
    if len(re.findall("[\x00-\x08\x0e-\x19]", prefix)) > _MAX_CONTROL_FRACTION * len(prefix):
        raise UnsupportedError(
            "unsupported_archive",
            "The input is not text, a zip or a tar. It has an unsupported format, or is one part "
            "of a split archive. Send the annotations as one zip.",
        )
    if re.search(r"^train *[:=]", prefix, re.MULTILINE):
        raise UnsupportedError(
            "no_boxes",
            "The input is a dataset config without its labels. Send a zip of both, or give the "
            "config's path to the command or to Client, which collect the files.",
        )
