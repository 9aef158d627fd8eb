"""The XML backend for platforms with a pygixml wheel."""

from collections.abc import Callable, Sequence

from pygixml import PygiXMLError, XMLDocument, XMLNode, XPathQuery


def compile_string_query(expression: str) -> Callable[[XMLNode], str]:
    return XPathQuery(expression).evaluate_string


def compile_node_query(expression: str) -> Callable[[XMLNode], list[XMLNode]]:
    evaluate = XPathQuery(expression).evaluate_node_set
    return lambda node: [match.node for match in evaluate(node)]


def parse_documents(texts: Sequence[str]) -> tuple[XMLNode, XMLDocument]:
    """Return a node whose children are the root elements of `texts`, and the owner of its memory.

    Raises ValueError unless every text is one well-formed document.
    """
    document = XMLDocument()
    try:
        # pugixml accepts several roots. A separator that ends up anywhere but at an odd index
        # shows that a text had no root, several roots or an unclosed construct.
        is_loaded = document.load_string("<_/>".join([*texts, ""]))
    except PygiXMLError:
        is_loaded = False
    if not is_loaded:
        raise ValueError
    parent = document.first_child().parent
    layout = "concat(count(*), ' ', count(_), ' ', count(*[position() mod 2 = 0][self::_]))"
    if compile_string_query(layout)(parent) != f"{2 * len(texts)} {len(texts)} {len(texts)}":
        raise ValueError
    return parent, document
