"""`boxwright anchors`"""

import argparse
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

from boxwright.anchors.export.frameworks import FRAMEWORKS, get_native_framework, list_frameworks
from boxwright.anchors.export.rendering import FRAGMENT_MARK, describe_fit
from boxwright.anchors.options import AnchorOptions
from boxwright.anchors.pipeline import run_anchor_job
from boxwright.anchors.plan import build_plan
from boxwright.anchors.report import select_role
from boxwright.anchors.result import AnchorResult
from boxwright.cli.anchors_summary import format_summary
from boxwright.cli.jobs import connect_client, parse_job
from boxwright.cli.output import check_output, write_output
from boxwright.cli.terminal import print_message, print_warnings, show_progress
from boxwright.errors import BoxwrightError, OptionError
from boxwright.io.files import open_file
from boxwright.limits import Limits
from boxwright.options import read_file_options
from boxwright.text import escape_controls, format_names

if TYPE_CHECKING:
    from boxwright.keywords import AnchorKeywords

_PLAIN_SUFFIXES = (".json", ".txt", ".png", ".svg")


def run_command(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    parser.add_argument("path", help="a dataset yaml, a zip, a tar, a directory or one file")
    parser.epilog = "Without --format it prints a summary, and -o takes the format from its suffix."
    parsed, given = parse_job(parser, AnchorOptions, arguments)
    output: Path | None = parsed.output
    if output and "format" not in given:
        given["format"] = _infer_format(output, AnchorOptions.parse_values(given))
    options = AnchorOptions.parse_values(given)
    check_output(output, [parsed.path, parsed.config or ""])
    if output and options.format in FRAMEWORKS:
        _check_is_fragment(output)
    if options.format == "png" and not output and sys.stdout.isatty():
        parser.error("format=png needs -o FILE")

    if parsed.server:
        with connect_client(parsed.server) as client:
            result = client.fit_anchors(parsed.path, **cast("AnchorKeywords", given))
    else:
        with show_progress() as progress:
            result = run_anchor_job(parsed.path, options, Limits.from_environment(), progress)

    if "format" in given:
        content = result.render()
        if output and options.format == "config":
            _check_is_copy(output, result, content)
        write_output(content, output)
    if output or "format" not in given:
        text = "".join(f"{escape_controls(line)}\n" for line in format_summary(result))
        write_output(text.encode(sys.stdout.encoding, "backslashreplace"), None)
    elif options.format == "txt":  # it cannot hold a comment
        print_message(f"the {result.selected_name} anchors for {describe_fit(result)}")
    print_warnings(result.warnings)
    verdict = result.verdict
    if "format" in given and verdict.recommendation != "switch":
        print_message(f"verdict: {verdict.recommendation}. {' '.join(verdict.reasons)}")
        if (
            options.format != "json"
            and select_role(result.options, verdict.recommendation) != verdict.recommendation
        ):
            print_message(
                f"the output holds the {result.selected_name} anchors. For the recommended ones, "
                "give --anchor-set recommended."
            )


def _infer_format(output: Path, options: AnchorOptions) -> str:
    """Infer the format from the suffix of `output`, and from the model if several share it."""
    suffix = output.suffix.lower()
    if suffix in _PLAIN_SUFFIXES:
        return suffix[1:]
    model = build_plan(options).model
    if options.config and suffix.replace(".yml", ".yaml") == get_native_framework(model).suffix:
        return "config"
    frameworks = [other for other in FRAMEWORKS.values() if other.file_name.endswith(suffix or "/")]
    if options.model or options.config:
        native = [other for other in frameworks if other in list_frameworks(model)]
        # The fragment of a framework that does not train a preset is written with a warning.
        implied = [other for other in frameworks if other.suffix and other.supports_model(model)]
        frameworks = native or ([] if options.config else implied)
        alternatives = list_frameworks(model)
    else:
        frameworks = [other for other in frameworks if other.suffix] or frameworks
        alternatives = list(FRAMEWORKS.values())
    if len(frameworks) == 1:
        return frameworks[0].name
    names = [framework.name for framework in frameworks or alternatives]
    if options.config and not frameworks:
        names.insert(0, "config")
    raise OptionError(
        "invalid_option",
        f"The suffix of -o {output} does not select one format. Give --format with one of "
        f"{format_names(names)}, or end -o with one of {format_names(_PLAIN_SUFFIXES)}.",
        ["format"],
        [{"format": name} for name in names],
    )


def _check_is_fragment(output: Path) -> None:
    """Refuse to overwrite a whole config with a fragment."""
    if os.path.isfile(output):
        with open_file(output) as file:
            start = file.read(len(FRAGMENT_MARK))
        if start not in (b"", FRAGMENT_MARK.encode()):
            raise OptionError(
                "invalid_option",
                f"{output} exists, and the output is only a fragment of a config. To get a whole "
                f"one, give --config {output} and write to another file.",
            )


def _check_is_copy(output: Path, result: AnchorResult, content: bytes) -> None:
    """Refuse to overwrite a file that differs from `content` in more than a run changes."""
    if not os.path.isfile(output) or not os.path.getsize(output):
        return
    with suppress(BoxwrightError):
        existing = read_file_options({"config": output}, Limits.from_environment())
        rerendered = replace(result, options=result.options.model_copy(update=existing))
        if rerendered.render() == content:
            return
    raise OptionError(
        "invalid_option",
        f"{output} exists, and differs from the config in more than its anchors and classes. "
        "Delete it, or write to another file.",
    )
