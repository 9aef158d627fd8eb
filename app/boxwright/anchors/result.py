"""The result of the anchors job."""

from dataclasses import dataclass
from functools import cache

from pydantic import TypeAdapter

from boxwright.anchors.export.rendering import get_response_format, render_output
from boxwright.anchors.report import AnchorReport


@dataclass(frozen=True, eq=False, kw_only=True)
class AnchorResult(AnchorReport):
    """Anchors, how well they fit, and whether to use them."""

    def render(self, format: str | None = None) -> bytes:
        """Render the result in any `format`; by default, in the one given as an option."""
        name = format or get_response_format(self.options)
        return get_result_adapter().dump_json(self) if name == "json" else render_output(self, name)


@cache
def get_result_adapter() -> TypeAdapter[AnchorResult]:
    return TypeAdapter(AnchorResult)
