"""The command's output when disks and streams fail."""

import json
import os
import stat
import subprocess
import sys

import pytest

from boxwright.cli import main
from tests.conftest import ROOT

TENSORS = str(ROOT / "examples/tensors.npz")
COMMANDS = {
    "decode": f"decode {TENSORS}",
    "anchors": f"anchors {ROOT}/examples/annotations.zip",
    "help": "--help",
}


def run_shell(script, directory, **variables):
    function = f'boxwright() {{ "{sys.executable}" -m boxwright "$@"; }}'
    environment = os.environ | {"PYTHONUNBUFFERED": ""} | variables
    return subprocess.run(
        ["sh", "-c", f"{function}; {script}"],
        cwd=directory,
        env=environment,
        capture_output=True,
        text=True,
    )


def is_result(text):
    return len(json.loads(text)["images"][0]["detections"]) == 4


def assert_one_error(process, expected):
    (line,) = process.stderr.splitlines()
    assert process.returncode == 1 and line.startswith(f"boxwright: error: {expected}")


@pytest.mark.parametrize("name", ["old.json", "link.json", "new.json"])
def test_failed_write_leaves_directory_unchanged(tmp_path, name):
    (tmp_path / "old.json").write_text("precious")
    (tmp_path / "link.json").symlink_to("old.json")
    process = run_shell(f"ulimit -f 1; boxwright decode {TENSORS} -o {name}", tmp_path)
    assert_one_error(process, f"Cannot write {name}: File too large")
    assert {item.name: item.read_text() for item in tmp_path.iterdir()} == {
        "old.json": "precious",
        "link.json": "precious",
    }


@pytest.mark.parametrize("old", ["short", "long" * 1000], ids=len)
def test_write_updates_all_hard_links(tmp_path, old):
    (first := tmp_path / "first.json").write_text(old)
    (second := tmp_path / "second.json").hardlink_to(first)
    process = run_shell(f"ulimit -f 1; boxwright decode {TENSORS} -o first.json", tmp_path)
    assert_one_error(process, "Cannot write first.json: File too large")
    assert second.read_text() == old
    assert main(["decode", TENSORS, "-o", str(first)]) == 0 and is_result(second.read_text())


def test_write_preserves_symlink_and_mode(tmp_path):
    (target := tmp_path / "target.json").write_text("old")
    target.chmod(0o640)
    (link := tmp_path / "link.json").symlink_to("target.json")
    assert main(["decode", TENSORS, "-o", str(link)]) == 0
    assert link.is_symlink() and is_result(target.read_text())
    assert stat.S_IMODE(target.stat().st_mode) == 0o640


def test_new_file_respects_umask(tmp_path):
    run_shell(f"umask 027; boxwright decode {TENSORS} -o new.json", tmp_path)
    assert stat.S_IMODE((tmp_path / "new.json").stat().st_mode) == 0o640


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can write to another user's file")
def test_write_preserves_owner(tmp_path):
    (path := tmp_path / "theirs.json").touch()
    os.chown(path, 1234, 4321)
    assert main(["decode", TENSORS, "-o", str(path)]) == 0
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 4321)


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write to anything")
def test_write_respects_file_permissions(tmp_path):
    (locked := tmp_path / "locked.json").touch(0o444)
    (writable := tmp_path / "writable.json").touch()
    assert main(["decode", TENSORS, "-o", str(locked)]) == 1 and locked.read_text() == ""
    tmp_path.chmod(0o555)
    assert main(["decode", TENSORS, "-o", str(writable)]) == 0 and is_result(writable.read_text())


@pytest.mark.parametrize(
    "script",
    [
        "{} -o /dev/stdout",
        "echo first > log; {} -o /dev/stdout >> log; sed '1{{/first/d}}' log; grep -q first log",
        "exec 3> log 4< log; {} -o /dev/fd/3; cat <&4",
        "mkfifo pipe; cat pipe & {} -o pipe; wait; test -p pipe",
    ],
)
def test_write_preserves_streams(tmp_path, script):
    process = run_shell(script.format(f"boxwright decode {TENSORS}"), tmp_path)
    assert process.returncode == 0 and is_result(process.stdout)


@pytest.mark.parametrize("redirection", [">&-", "> /dev/full"])
@pytest.mark.parametrize("command", COMMANDS)
def test_closed_or_full_stdout_reports_one_error(tmp_path, command, redirection):
    process = run_shell(f"boxwright {COMMANDS[command]} {redirection}", tmp_path)
    assert_one_error(process, "Cannot write to standard output")


def test_partial_unbuffered_write_reports_error(tmp_path):
    process = run_shell(
        f"ulimit -f 1; boxwright decode {TENSORS} > out", tmp_path, PYTHONUNBUFFERED="1"
    )
    assert_one_error(process, "Cannot write to standard output")


@pytest.mark.parametrize("redirection", ["2>&-", "2> /dev/full"])
def test_unwritable_stderr_preserves_output(tmp_path, redirection):
    process = run_shell(f"boxwright {COMMANDS['anchors']} --format json {redirection}", tmp_path)
    assert process.returncode == 0 and json.loads(process.stdout)["warnings"]
