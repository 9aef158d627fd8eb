"""Flag parsing and the server connection, which the job commands share."""

import argparse
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from boxwright.limits import Limits, get_setting_name
from boxwright.options import Options, read_file_options

if TYPE_CHECKING:
    from boxwright.client.calls import Client

_MAX_INLINE_CHOICES = 5
_TRUTH_VALUES = {"true", "false", "yes", "no", "on", "off", "1", "0"}


def parse_job(
    parser: argparse.ArgumentParser, options: type[Options], arguments: Sequence[str]
) -> tuple[argparse.Namespace, dict[str, object]]:
    """Return the command's own arguments, and the unvalidated values of the job's options."""
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="write to this file")
    parser.add_argument(
        "--server",
        metavar="URL",
        help=f"run the job on this server, with the API key in {get_setting_name('api_key')}",
    )
    switches = set()
    for name, field in options.model_fields.items():
        flag, description = name.replace("_", "-"), field.description or ""
        if field.default is not None:
            description += f" Default: {str(field.default).lower()}."
        literal = re.search(r"Literal\[(.*?)\]", str(field.annotation))
        choices = re.findall("'(.*?)'", literal[1]) if literal else []
        metavar = "|".join(choices) or None
        if len(choices) > _MAX_INLINE_CHOICES:
            metavar, description = None, f"{description} Choices: {', '.join(choices)}."
        if field.annotation in (bool, bool | None):
            switches.add(f"--{flag}")
            metavar = "[true|false]"
            parser.add_argument(
                f"--no-{flag}", dest=name, action="store_const", const=False, help=argparse.SUPPRESS
            )
        parser.add_argument(f"--{flag}", metavar=metavar, help=description.replace("%", "%%"))
    # A switch without a value means true, and must not consume the path that follows it.
    explicit_arguments = [
        f"{word}=true" if word in switches and following.lower() not in _TRUTH_VALUES else word
        for word, following in zip(arguments, [*arguments[1:], ""], strict=False)
    ]
    parsed = parser.parse_intermixed_args(explicit_arguments)
    given = {name: getattr(parsed, name) for name in options.model_fields}
    typed = {name: value for name, value in given.items() if value is not None}
    return parsed, read_file_options(typed, Limits.from_environment())


def connect_client(url: str) -> Client:
    from boxwright.client.calls import Client

    return Client(url, api_key=os.environ.get(get_setting_name("api_key")))
