"""The files that are generated from the option classes."""

import subprocess
import sys

import pytest

from scripts.generate import RENDERERS


@pytest.mark.parametrize("name", RENDERERS)
def test_generated_files_are_current(name):
    stale_paths = [path for path, text in RENDERERS[name]().items() if path.read_text() != text]
    assert stale_paths == [], "run make spec"


def test_mypy_rejects_misspelled_and_mistyped_options(tmp_path):
    calls = [
        'fit_anchors("a.zip", model="yolov5", k=9, input_size=(640, 640), split="train")',
        'fit_anchors("a.zip", modle="yolov5")',
        'fit_anchors("a.zip", k="nine")',
        'fit_anchors("a.zip", model="yolov55")',
        'decode({}, model="yolov8", score_threshold=0.5)',
        "decode({}, topk=5)",
        'decode({}, top_k="five")',
    ]
    lines = [f"{api}.{call}" for api in ("boxwright", "client") for call in calls]
    script = ["import boxwright", 'client = boxwright.Client("localhost")', *lines]
    (tmp_path / "use.py").write_text("\n".join(script))
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", str(tmp_path / "use.py")]
    report = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    rejected = {script[int(line.split(":")[1]) - 1] for line in report if ": error:" in line}
    assert set(lines) - rejected == {lines[number] for number in (0, 4, 7, 11)}
