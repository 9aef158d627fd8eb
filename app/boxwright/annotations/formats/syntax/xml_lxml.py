"""The XML backend for platforms without a pygixml wheel, such as Linux on Arm."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from lxml import etree

# Each match of a named group is rewritten so that libxml2 reads the text as pugixml does.
_INCOMPATIBLE_SYNTAX = re.compile(
    r"<!\[CDATA\[.*?(?:\]\]>|\Z)"
    r"|&(?P<ampersand>)(?!(?:amp|lt|gt|quot|apos|#\d+|#x[0-9a-fA-F]+);)"
    r"|xmlns(?P<namespace>)(?=\s*=)",
    re.DOTALL,
)
_REPLACEMENTS = {"ampersand": "&amp;", "namespace": "_xmlns"}


def compile_string_query(expression: str) -> Callable[[Any], str]:
    query: Callable[[Any], str] = etree.XPath(expression, smart_strings=False)
    return query


def compile_node_query(expression: str) -> Callable[[Any], list[Any]]:
    query: Callable[[Any], list[Any]] = etree.XPath(expression)
    return query


def parse_documents(texts: Sequence[str]) -> tuple[Any, None]:
    """See `xml_pugixml.parse_documents`."""
    parser = etree.XMLParser(encoding="utf-8", resolve_entities=False, no_network=True)
    parent = etree.Element("_")
    for text in texts:
        if "&" in text or "xmlns" in text:
            text = _INCOMPATIBLE_SYNTAX.sub(
                lambda m: _REPLACEMENTS.get(m.lastgroup or "", m[0]), text
            )
        try:
            parent.append(etree.fromstring(text.lstrip("\ufeff \t\r\n").encode(), parser))
        except etree.XMLSyntaxError:
            raise ValueError from None
    return parent, None
