"""Response headers that summarize a result, for output formats that have no field for it."""

from collections.abc import Iterable

from boxwright.errors import Notice

SPLIT_HEADER = "X-Boxwright-Split"
VERDICT_HEADER = "X-Boxwright-Verdict"
WARNINGS_HEADER = "X-Boxwright-Warnings"


def build_warnings_header(warnings: Iterable[Notice]) -> dict[str, str]:
    codes = ", ".join(dict.fromkeys(warning.code for warning in warnings))
    return {WARNINGS_HEADER: codes} if codes else {}
