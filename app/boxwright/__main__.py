import sys

from boxwright.cli import launch_process

if __name__ == "__main__":
    sys.exit(launch_process())
