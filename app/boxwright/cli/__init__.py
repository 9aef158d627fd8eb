"""The `boxwright` command. Each subcommand is imported only when it is the one that runs."""

import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from boxwright import __version__
from boxwright.cli.output import flush_standard_output
from boxwright.cli.terminal import (
    CommandParser,
    format_suggestions,
    print_message,
    replace_closed_streams,
)
from boxwright.errors import BoxwrightError, OptionError

_COMMANDS = {
    "anchors": "fit a detector's anchors to a dataset",
    "decode": "decode a detector's tensors into detections",
    "serve": "run the HTTP service",
}


def launch_process() -> int:
    """The console entry point. It configures the process for a short startup and exit."""
    # Nothing here multiplies large matrices, and BLAS threads are slow to start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    replace_closed_streams()
    if sys.argv[1:2] != ["serve"]:
        gc.disable()
    status = main(sys.argv[1:])
    gc.freeze()
    return status


def main(arguments: Sequence[str]) -> int:
    try:
        try:
            _dispatch_command(arguments)
        finally:
            flush_standard_output()  # also after --help, which exits
    except BoxwrightError as error:
        print_message(f"error: {error}{format_suggestions(error.suggestions)}")
        return 2 if isinstance(error, OptionError) else 1
    except MemoryError:
        print_message("error: the input needs more memory than is available.")
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as after `| head`
        return 1
    return 0


def _dispatch_command(arguments: Sequence[str]) -> None:
    parser = CommandParser(
        prog="boxwright",
        epilog="".join(f"  {name:9}{meaning}\n" for name, meaning in _COMMANDS.items()),
    )
    parser.add_argument("--version", action="version", version=f"boxwright {__version__}")
    parser.add_argument("command", choices=_COMMANDS, help="see boxwright COMMAND --help")
    command = parser.parse_args(arguments[:1] or ["--help"]).command
    parser = CommandParser(prog=f"boxwright {command}", description=_COMMANDS[command])
    import_module(f"{__name__}.{command}").run_command(parser, arguments[1:])
