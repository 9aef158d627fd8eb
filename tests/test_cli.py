import json
import os
import pty
import shlex
import subprocess
import sys

import pytest
from PIL import Image

import boxwright
from boxwright.cli import main
from tests.conftest import ROOT
from tests.reference import datasets

ZIP, NPZ, PHOTO = (
    str(ROOT / "examples" / name) for name in ("annotations.zip", "tensors.npz", "photo.png")
)


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *words: (main([str(word) for word in words]), *capsys.readouterr())


def test_summary_shows_anchors_verdict_and_split(command):
    status, output, errors = command(
        "anchors", "--spread", ZIP, "--difficult", "false", "--sweep=2"
    )
    expected = boxwright.fit_anchors(ZIP, spread=True)
    assert status == 0 and expected.render("txt").decode() in output
    assert f"Verdict: {expected.verdict.recommendation}" in output and "of split train" in output
    assert errors.startswith("boxwright: warning: Boxes with no area")


def test_txt_output_reports_verdict_on_standard_error(command):
    default_anchors = boxwright.fit_anchors(ZIP).render("txt").decode()
    _, output, errors = command("anchors", ZIP, "--format", "txt", "--compare", default_anchors)
    assert output == default_anchors and "verdict: keep" in errors


def test_output_suffix_selects_format_and_preserves_existing_config(command, tmp_path):
    assert (
        command("anchors", ZIP, "-o", "a.cfg")[0] == command("anchors", ZIP, "-o", "a.cfg")[0] == 0
    )
    assert (tmp_path / "a.cfg").read_bytes() == boxwright.fit_anchors(
        ZIP, format="darknet"
    ).render()
    (tmp_path / "mine.cfg").write_text("[net]")
    assert command("anchors", ZIP, "-o", "mine.cfg")[0] == 2
    assert command("anchors", "mine.cfg", "--format", "json", "-o", "mine.cfg")[0] == 2
    assert (tmp_path / "mine.cfg").read_text() == "[net]"


def test_server_flag_produces_local_output(command, server):
    for words in (("anchors", ZIP), ("decode", NPZ, "--labels", "a,b,c")):
        assert command(*words, "--server", server.url) == command(*words)


def test_decode_draws_boxes_on_image(command, tmp_path):
    assert command("decode", NPZ, "--image", PHOTO, "--resize", "stretch", "-o", "out.png")[0] == 0
    drawn, photo = Image.open(tmp_path / "out.png"), Image.open(PHOTO)
    assert drawn.getpixel((440, 200)) != photo.getpixel((440, 200))  # the cone's box
    assert drawn.getpixel((430, 200)) == photo.getpixel((430, 200))
    result = json.loads(command("decode", NPZ, "--image", PHOTO, "--resize", "stretch")[1])
    assert result["images"][0]["detections"][0]["box"] == [40, 150, 190, 280]


@pytest.mark.parametrize(
    ("words", "expected_status", "expected_message"),
    [
        (("anchors", "missing.zip"), 1, "Cannot read missing.zip: No such file or directory."),
        (("anchors", PHOTO), 1, "The input is a PNG image. Send the annotation files"),
        (("anchors", ZIP, "--k", "x"), 2, "Option k='x': input should be a valid integer"),
        (("anchors", ZIP, "--nope"), 2, "unrecognized arguments: --nope."),
        (("anchors", ZIP, "-o", "no/out.txt"), 2, "Cannot write no/out.txt: expected a file in"),
        (("decode", ZIP), 1, "The zip holds no .npy file, only Annotations/img000000.xml"),
        (("decode", "."), 2, ". is a directory, which needs --ground-truth."),
        (("decode", NPZ, "--image", PHOTO), 2, "model=cornernet with image_size needs resize"),
        (("decode", NPZ, "--image", NPZ), 1, f"Cannot read the image {NPZ}"),
        (("serve", "--port", "99999"), 2, "--port=99999 is out of range; expected 0 to 65535."),
        (("serve", "--workers", "0"), 2, "--workers=0 is out of range; expected 1 or more."),
        (("fit",), 2, "argument command: invalid choice: 'fit'"),
    ],
)
def test_bad_input_prints_one_error_line(command, words, expected_status, expected_message):
    status, output, errors = command(*words)
    assert (status, output, errors.count("\n")) == (expected_status, "", 1)
    assert errors.startswith(f"boxwright: error: {expected_message}")


def test_error_prints_suggestions_as_flags(command):
    status, _, errors = command("decode", ROOT / "examples/yolov8.npz")
    flags = shlex.split(errors.split(" Try: ")[1].split("; or ")[0])
    assert (status, flags) == (1, ["--model", "yolov8", "--input-size", "320x320"])
    assert command("decode", ROOT / "examples/yolov8.npz", *flags)[0] == 0


def test_output_escapes_terminal_control_sequences(command, tmp_path):
    files = datasets.to_coco(datasets.make_random_dataset(0, classes=["\x1b[2Jred", "b"]))
    datasets.write_files(files | {"\x1b]0;x\n.json": "{"}, tmp_path)
    _, output, errors = command("anchors", ".")
    assert "\\x1b[2Jred" in output and "\\x1b]0;x\\n" in errors and "\x1b" not in output + errors


def test_terminal_shows_progress():
    terminal, device = pty.openpty()
    subprocess.run(
        [sys.executable, "-m", "boxwright", "anchors", ZIP],
        stderr=device,
        stdout=subprocess.DEVNULL,
        check=True,
    )
    assert b"Reading 120 of 120" in os.read(terminal, 4096)


@pytest.mark.parametrize(
    ("words", "other_job"),
    [(("anchors", ZIP), "boxwright.decoding"), (("decode", NPZ), "boxwright.anchors")],
)
def test_command_omits_unused_imports(words, other_job):
    script = (
        f"import sys, boxwright.cli; boxwright.cli.main({words!r}); print(); print(*sys.modules)"
    )
    output = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    loaded = set(output.splitlines()[-1].split())
    assert "numpy" in loaded
    assert not loaded & {
        other_job,
        "fastapi",
        "httpx",
        "matplotlib",
        "PIL",
        "yaml",
        "pydantic_settings",
    }
