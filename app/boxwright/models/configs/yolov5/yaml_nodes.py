"""YAML as a tree of text with source offsets. No tag is evaluated, and no alias is expanded."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from boxwright.models.configs.values import ConfigError

# The largest default model has about 3,000 values, nested 5 deep.
_MAX_VALUE_COUNT = 100_000
_MAX_DEPTH = 20


@dataclass
class YamlNode:
    kind: str  # scalar, list or mapping
    start: int
    end: int  # of a scalar
    line: int
    column: int
    text: str = ""
    items: list[YamlNode] = field(default_factory=list)  # a mapping's keys and values alternate
    flow: bool = False  # written in brackets
    has_yaml_anchor: bool = False  # so an alias may refer to it
    value_count: int = 1  # with aliases expanded

    def to_dict(self) -> dict[str, YamlNode]:
        if self.kind != "mapping":
            return {}
        keys, values = self.items[::2], self.items[1::2]
        return {key.text: value for key, value in zip(keys, values, strict=True)}


def parse_yaml(text: str) -> YamlNode | None:
    """Parse the first document, if there is one."""
    import yaml

    # Events, since PyYAML's own composer recurses without a limit, in C.
    events = yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    try:
        first = next((event for event in events if isinstance(event, yaml.NodeEvent)), None)
        return _build_node(first, events, {}, depth=0) if first else None
    except yaml.MarkedYAMLError as error:
        line = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(f"it is not valid YAML{line} ({error.problem})") from None


def _build_node(
    event: Any, events: Iterator[Any], named: dict[str, YamlNode], depth: int
) -> YamlNode:
    import yaml

    mark = event.start_mark
    if isinstance(event, yaml.AliasEvent):
        if event.anchor not in named:
            raise ConfigError(f"the alias on line {mark.line + 1} refers to no earlier value")
        return named[event.anchor]
    node = YamlNode("scalar", mark.index, event.end_mark.index, mark.line + 1, mark.column)
    if isinstance(event, yaml.ScalarEvent):
        node.text = event.value
    else:
        if depth == _MAX_DEPTH:
            raise ConfigError(f"line {node.line} is nested more than {_MAX_DEPTH} deep")
        node.kind = "list" if isinstance(event, yaml.SequenceStartEvent) else "mapping"
        node.flow = bool(event.flow_style)
        while not isinstance(inner := next(events), yaml.CollectionEndEvent):
            node.items.append(_build_node(inner, events, named, depth + 1))
            node.value_count += node.items[-1].value_count
            if node.value_count > _MAX_VALUE_COUNT:
                raise ConfigError(f"it holds more than {_MAX_VALUE_COUNT:,} values")
    if event.anchor:
        node.has_yaml_anchor = True
        named[event.anchor] = node
    return node
