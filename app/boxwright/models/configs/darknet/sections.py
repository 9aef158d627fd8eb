"""The sections of a darknet cfg, with the offset of each value in the text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from boxwright.models.configs.editing import TextEdit
from boxwright.models.configs.values import (
    ConfigError,
    parse_integer,
    parse_layer_index,
    parse_number,
)
from boxwright.text import truncate_text

# A heading, or a key and its value up to any comment. darknet ignores all other lines.
_LINE = re.compile(
    r"^[ \t]*+(?:\[(?P<kind>[^\]\n]*+)[^\r\n]*+"
    r"|(?P<key>\w++)[ \t]*+=[ \t]*+(?P<value>[^#;\r\n]*+))",
    re.MULTILINE,
)
_KIND_BY_ALIAS = {
    "network": "net",
    "conv": "convolutional",
    "max": "maxpool",
    "avg": "avgpool",
    "local_avg": "local_avgpool",
    "lrn": "normalization",
    "soft": "softmax",
    "silence": "empty",
}


@dataclass
class Section:
    kind: str
    index: int  # darknet's layer index; -1 for [net]
    line: int
    heading_end: int
    # Each key's (offset, value) pairs. darknet reads the first, and some ports read the last.
    entries: dict[str, list[tuple[int, str]]] = field(default_factory=dict)

    def __str__(self) -> str:
        name = f"[{truncate_text(self.kind, 40)}] on line {self.line}"
        return f"layer {self.index} ({name})" if self.index >= 0 else name

    def __contains__(self, key: str) -> bool:
        return key in self.entries

    def get_text(self, key: str) -> str:
        if key not in self:
            raise ConfigError(f"{self} has no {key}=")
        return self.entries[key][0][1]

    def get_items(self, key: str) -> list[str]:
        return [item.strip() for item in self.get_text(key).rstrip(",").split(",")]

    def get_number(self, key: str, default: float) -> float:
        return parse_number(self.get_text(key), f"{key}= of {self}") if key in self else default

    def get_integer(self, key: str, default: int | None = None, minimum: int = 1) -> int:
        if key not in self and default is not None:
            return default
        return parse_integer(self.get_text(key), f"{key}= of {self}", minimum)

    def get_flag(self, key: str) -> bool:
        return bool(self.get_integer(key, 0, minimum=0))

    def get_layer_indices(self, key: str) -> list[int]:
        location = f"{key}= of {self}"
        return [parse_layer_index(item, location, self.index) for item in self.get_items(key)]

    def set_value(self, key: str, value: object) -> Iterator[TextEdit]:
        """Yield the edits that set `key`. A missing key is inserted under the heading."""
        text = str(value)
        if key not in self:
            yield TextEdit(self.heading_end, self.heading_end, f"\n{key}={text}")
        for start, old_text in self.entries.get(key, ()):
            if "".join(old_text.split()) != "".join(text.split()):
                yield TextEdit(start, start + len(old_text), text)


def parse_sections(text: str) -> tuple[Section, list[Section]]:
    """Return the [net] section and the layers."""
    sections: list[Section] = []
    line, offset = 1, 0
    for match in _LINE.finditer(text):
        if match["key"] is None:
            line, offset = line + text.count("\n", offset, match.start()), match.start()
            kind = _KIND_BY_ALIAS.get(match["kind"].strip(), match["kind"].strip())
            sections.append(Section(kind, len(sections) - 1, line, match.end()))
        elif sections:
            entry = (match.start("value"), match["value"].rstrip())
            sections[-1].entries.setdefault(match["key"], []).append(entry)
    if not sections or sections[0].kind != "net":
        raise ConfigError("a darknet cfg starts with [net]. Give the whole file, not a fragment")
    return sections[0], sections[1:]
