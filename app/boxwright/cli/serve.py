"""`boxwright serve`"""

import argparse
from collections.abc import Sequence

from boxwright.service.transport.server import run_server


def run_command(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    parser.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
    parser.add_argument("--port", type=int, default=8000, help="default: %(default)s")
    parser.add_argument("--workers", type=int, default=1, help="processes; default: %(default)s")
    parsed = parser.parse_args(arguments)
    if not 0 <= parsed.port < 1 << 16:
        parser.error(f"--port={parsed.port} is out of range; expected 0 to 65535")
    if parsed.workers < 1:
        parser.error(f"--workers={parsed.workers} is out of range; expected 1 or more")
    run_server(parsed.host, parsed.port, parsed.workers)
