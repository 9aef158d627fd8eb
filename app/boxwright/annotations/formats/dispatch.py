"""Parsing batches of files with each candidate format."""

from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from itertools import chain, compress
from typing import NamedTuple

from boxwright.annotations.containers.base import Container
from boxwright.annotations.formats import FormatSpec
from boxwright.annotations.formats.parsing import (
    FileBatch,
    FormatMismatchError,
    ParseContext,
    ParseError,
)
from boxwright.annotations.table import AnnotationTable
from boxwright.io.files import Content

Progress = Callable[[str, int, int], None]

_MAX_BATCH_FILES, _MAX_BATCH_BYTES = 1024, 1 << 18  # a batch's data stays in the CPU cache
_RETRY_CHUNK_SIZE = 16  # a failed batch is retried in chunks, and a failed chunk file by file


class ParseResult:
    """The tables of one format, and the paths that they were parsed from."""

    def __init__(self, spec: FormatSpec) -> None:
        self.format = spec
        self.tables: list[AnnotationTable] = []
        self.paths: list[str] = []

    def count_annotated_images(self) -> int:
        masks = [table.count_boxes_per_image() > 0 for table in self.tables]
        if self.format.file_per_image:
            return sum(int(mask.sum()) for mask in masks)
        names = map(compress, (table.image_names for table in self.tables), masks, strict=True)
        return len(set(chain.from_iterable(names)))

    def add_files(
        self, files: FileBatch, context: ParseContext, errors: dict[str, str]
    ) -> FileBatch:
        """Parse the files of this format and return the rest. `errors` receives parse errors."""
        parse_files = import_module(f"{__package__}.{self.format.name}").parse_files
        try:
            self.tables.append(parse_files(files, context))
            self.paths += [path for path, _ in files]
            return []
        except (FormatMismatchError, ParseError) as error:
            if len(files) == 1:
                if isinstance(error, ParseError):
                    errors.setdefault(files[0][0], str(error))
                return files
        step = _RETRY_CHUNK_SIZE if len(files) > _RETRY_CHUNK_SIZE else 1
        chunks = (files[start : start + step] for start in range(0, len(files), step))
        return [file for chunk in chunks for file in self.add_files(chunk, context, errors)]


class ParseResultsByFormat(dict[str, ParseResult]):
    """`unparsed_files` maps a path to its parse error, or to "" if it matches no format."""

    def __init__(self, formats: Sequence[FormatSpec]) -> None:
        super().__init__({spec.name: ParseResult(spec) for spec in formats})
        self.unparsed_files: dict[str, str] = {}

    def merge_results(self, other: ParseResultsByFormat) -> None:
        self.unparsed_files |= other.unparsed_files
        for name, result in other.items():
            self[name].tables += result.tables
            self[name].paths += result.paths


class FileParser(NamedTuple):
    container: Container
    context: ParseContext
    progress: Progress

    def parse_paths(self, paths: list[str], formats: Sequence[FormatSpec]) -> ParseResultsByFormat:
        results, file_count = ParseResultsByFormat(formats), 0
        for files in self._iter_batches(paths, results.unparsed_files):
            file_count += len(files)
            errors: dict[str, str] = {}
            # The most frequent format goes first, so that few files are parsed twice.
            for result in sorted(results.values(), key=lambda result: -len(result.paths)):
                files = result.add_files(files, self.context, errors) if files else files
            results.unparsed_files |= {path: errors.get(path, "") for path, _ in files}
            self.progress("Reading", file_count, len(paths))
        return results

    def _iter_batches(self, paths: list[str], errors: dict[str, str]) -> Iterator[FileBatch]:
        batch: list[tuple[str, Content]] = []
        byte_count = 0
        for path, content in zip(paths, self.container.read_files(paths), strict=True):
            if content is None:
                errors[path] = "it is unreadable, or fails its checksum"
                continue
            batch.append((path, content))
            byte_count += len(content)
            if byte_count >= _MAX_BATCH_BYTES or len(batch) == _MAX_BATCH_FILES:
                yield batch
                batch, byte_count = [], 0
        if batch:
            yield batch
