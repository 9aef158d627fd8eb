"""The lifetime of the service's child processes."""

import ctypes
import os
import signal
import sys

_PR_SET_PDEATHSIG = 1


def terminate_with_parent(parent_pid: int) -> None:
    """Make Linux kill this process when its parent thread exits, even by SIGKILL."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent_pid:  # the parent exited before the prctl call
            os._exit(1)
