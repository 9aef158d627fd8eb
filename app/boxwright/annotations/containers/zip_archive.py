"""A zip of annotations."""

from collections.abc import Iterator, Sequence

from boxwright.annotations.containers.base import Container, resolve_link
from boxwright.annotations.containers.paths import MAX_PATH_LENGTH
from boxwright.errors import UnsupportedError
from boxwright.io.files import Buffer, Content
from boxwright.io.zip import Zip
from boxwright.limits import Limits
from boxwright.text import ESCAPE_INVALID


class ZipContainer(Container):
    def __init__(self, data: Buffer, limits: Limits) -> None:
        self._zip = Zip(data, limits)
        names, links = list(self._zip.names), {}
        for index in self._zip.link_indices:
            target = self._zip.read_prefix(index, MAX_PATH_LENGTH).decode("utf-8", ESCAPE_INVALID)
            links[names[index]] = resolve_link(names[index], target)
            names[index] = ""
        super().__init__(names, limits)
        if "xl/workbook.xml" in self.entries:
            raise UnsupportedError(
                "unsupported_archive", "The input is an Excel workbook. Save it as CSV."
            )
        self.add_links(links)
        self.check_text_sizes(self._zip.sizes)  # `Zip` never exceeds the declared sizes

    def read_files(self, paths: Sequence[str]) -> Iterator[Content | None]:
        return self._zip.read_entries([self.entries[path] for path in paths])

    def read_prefix(self, path: str, length: int) -> bytes:
        return self._zip.read_prefix(self.entries[path], length)
