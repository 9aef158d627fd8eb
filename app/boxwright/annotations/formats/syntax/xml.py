"""XPath queries over a batch of XML files.

A bare `&` is accepted, a truncated file is rejected, and no entity is expanded.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from boxwright.annotations.formats.parsing import (
    FileBatch,
    FormatMismatchError,
    ParseError,
    decode_content,
)
from boxwright.geometry.boxes import IndexArray
from boxwright.io.files import Content

try:
    from boxwright.annotations.formats.syntax import xml_pugixml as backend
except ImportError:
    from boxwright.annotations.formats.syntax import xml_lxml as backend  # type: ignore[no-redef]

_SEPARATOR = "\x7f"  # DEL: legal in an XPath literal, and absent from real annotations
_ENCODING_DECLARATION = rb"""\s*<\?xml[^>]{0,99}?encoding\s*=\s*["'](?!(?i:utf))([\w-]+)"""
_compile_string_query = cache(backend.compile_string_query)
_compile_node_query = cache(backend.compile_node_query)


class NodeSet:
    """The elements at `path` in all files of a batch, in document order."""

    def __init__(self, batch: Any, path: str) -> None:
        self._batch, self._path = batch, path
        self.nodes = _compile_node_query(path)(batch[0])

    def select_nodes(self, path: str, counts: Sequence[str] = ()) -> tuple[NodeSet, IndexArray]:
        """Return the elements at the relative `path`, and each one's index in this set.

        `counts` is the column `count(path)`, if the caller has already read it.
        """
        selected = NodeSet(self._batch, f"{self._path}/{path}")
        if selected.nodes and not counts:
            (counts,) = self.read_columns(f"count({path})")
        return selected, np.repeat(np.arange(len(counts)), np.array(counts, np.intp))

    def read_columns(self, *expressions: str) -> list[list[str]]:
        """Evaluate each XPath expression on every node, with one call into the parser per node."""
        query = f',"{_SEPARATOR}",'.join(expressions)
        rows = map(_compile_string_query(f'concat({query},"{_SEPARATOR}")'), self.nodes)
        try:
            fields = "".join(rows).split(_SEPARATOR)[:-1]
        except UnicodeError:  # a reference such as &#xD800;
            raise ParseError("it contains an invalid character reference") from None
        if len(fields) != len(expressions) * len(self.nodes):
            raise ParseError("it contains control characters")
        return [fields[index :: len(expressions)] for index in range(len(expressions))]


def parse_roots(files: FileBatch, tag: str) -> NodeSet:
    """Return the root element of each file, which must be `tag`."""
    try:
        batch = backend.parse_documents([_decode_xml(content) for _, content in files])
    except ValueError:
        raise ParseError("it is truncated, or is not one well-formed XML document") from None
    roots = NodeSet(batch, tag)
    if len(roots.nodes) != len(files):
        raise FormatMismatchError
    return roots


def _decode_xml(content: Content) -> str:
    """Use the declared encoding only if the bytes are not UTF-8, since editors leave it stale."""
    try:
        return str(content, "utf-8")
    except UnicodeError:
        if declaration := re.match(_ENCODING_DECLARATION, content):
            with suppress(LookupError, ValueError):
                return str(content, declaration[1].decode())
        return decode_content(content)
