"""Protocol buffer text format as a tree with source offsets, which needs no schema."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from boxwright.models.configs.editing import TextEdit
from boxwright.models.configs.values import ConfigError, parse_integer, parse_number
from boxwright.text import quote_value

_SPACE = r"(?:\s|#.*)*+"
_STRING = r""""(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'"""
_SCALAR = rf"{_STRING}|[\w.+-]++"
# The end of a message, the start of one, or a field with scalar values.
_ELEMENT = re.compile(
    rf"{_SPACE}(?P<element>(?P<close>[}}>]|\Z)|(?P<name>\w++|\[[\w./]++\]){_SPACE}:?{_SPACE}"
    rf"(?:(?P<open>[{{<])|(?P<value>(?:{_STRING})(?:{_SPACE}(?:{_STRING}))*+|[\w.+-]++"
    rf"|\[(?:{_SPACE}(?:{_SCALAR}|,))*+{_SPACE}\])))(?:{_SPACE}[,;])?"
)
_VALUE_OR_COMMENT = re.compile(f"({_SCALAR})|#.*")
_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


@dataclass
class Message:
    name: str
    text: str = field(repr=False)  # of the whole file
    body_start: int
    messages: dict[str, Message] = field(default_factory=dict)
    scalars: dict[str, list[re.Match[str]]] = field(default_factory=dict)

    def get_message(self, *names: str) -> Message:
        """Return the first of the alternative sub-messages `names` that is present."""
        for name in names:
            if name in self.messages:
                return self.messages[name]
        found = ", ".join(map(quote_value, list(self.messages)[:3])) or "nothing"
        raise ConfigError(f"{self.name} has {found}; expected {' or '.join(names)}")

    def get_texts(self, name: str) -> list[str]:
        values = (match["value"] for match in self.scalars.get(name, ()))
        return [text for value in values for text in _VALUE_OR_COMMENT.findall(value) if text]

    def get_numbers(self, name: str) -> tuple[float, ...]:
        location = f"{self.name}.{name}"
        return tuple(parse_number(text.rstrip("fF"), location) for text in self.get_texts(name))

    def get_number(self, name: str, default: float) -> float:
        return (default, *self.get_numbers(name))[-1]

    def get_integer(self, name: str, default: int) -> int:
        return parse_integer([str(default), *self.get_texts(name)][-1], f"{self.name}.{name}")

    def get_flag(self, name: str, default: bool) -> bool:
        text = [str(default), *self.get_texts(name)][-1]
        if text.lower() not in _BOOLEANS:
            raise ConfigError(f"{self.name}.{name} has {quote_value(text)}; expected true or false")
        return _BOOLEANS[text.lower()]

    def set_value(self, name: str, value: float | Sequence[float] | None) -> Iterator[TextEdit]:
        """Yield the edits that set the field `name`, or that delete it if `value` is None."""
        matches = self.scalars.get(name, [])
        if value is not None and matches:
            yield TextEdit(*matches[0].span("value"), format_value(value))
            matches = matches[1:]
        elif value is not None:
            line = self.text[self.text.rfind("\n", 0, self.body_start) + 1 : self.body_start]
            indent = " " * (len(line) - len(line.lstrip()) + 2)
            end = "" if self.text[self.body_start : self.body_start + 1].isspace() else " "
            inserted = f"\n{indent}{name}: {format_value(value)}{end}"
            yield TextEdit(self.body_start, self.body_start, inserted)
        for match in matches:
            start, end_offset = match.start("element"), match.end()
            prefix = self.text[match.start() : start]
            if re.match(r"[ \t]*\r?\n", self.text[end_offset : end_offset + 200]):
                start -= len(prefix) - len(prefix.rstrip())  # the whole line is deleted
            yield TextEdit(start, end_offset, "")


def format_value(value: float | Sequence[float]) -> str:
    if isinstance(value, Sequence):
        return f"[{', '.join(map(format_value, value))}]"
    return str(value).lower() if isinstance(value, bool) else f"{value:.10g}"


def parse_message(text: str) -> Message:
    stack, offset = [Message("the file", text, 0)], 0
    while match := _ELEMENT.match(text, offset):
        offset = match.end()
        if match["open"]:
            message = Message(match["name"][:40], text, match.end("open"))
            stack[-1].messages.setdefault(match["name"], message)
            stack.append(message)
        elif match["value"]:
            stack[-1].scalars.setdefault(match["name"], []).append(match)
        elif bool(match["close"]) != (len(stack) > 1):
            raise ConfigError("its braces are unbalanced")
        elif match["close"]:
            stack.pop()
        else:
            return stack[0]
    line = text.count("\n", 0, len(text) - len(text[offset:].lstrip())) + 1
    raise ConfigError(f"it is not valid protobuf text format from line {line}")
