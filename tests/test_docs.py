"""Runs every `sh` and `python` block of the README and the docs, and checks its output.

A `text` or `json` block that directly follows an example is its documented output.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from boxwright.limits import get_setting_name
from boxwright.service.settings import Settings
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"```(sh|python)\n(.*?)```(?:\s*```(text|json)\n(.*?)```)?", re.DOTALL)
EXAMPLES = [
    pytest.param(*example, id=f"{page.stem}-{index}")
    for page in PAGES
    for index, example in enumerate(EXAMPLE.findall(page.read_text()))
]


def matches_text(documented, actual):
    """`...` stands for any text, and all runs of whitespace are equivalent."""
    parts = (r"\s*".join(map(re.escape, part.split())) for part in documented.split("..."))
    return bool(re.search(".*?".join(parts), actual, re.DOTALL))


def matches_json(documented, actual):
    """The documented value may omit keys and trailing items, and may round numbers."""
    if isinstance(documented, dict):
        return isinstance(actual, dict) and all(
            key in actual and matches_json(value, actual[key]) for key, value in documented.items()
        )
    if isinstance(documented, list):
        return (
            isinstance(actual, list)
            and (0 < len(documented) <= len(actual) or documented == actual)
            and all(map(matches_json, documented, actual, strict=False))
        )
    if isinstance(documented, float):
        decimal_count = len(str(documented).partition(".")[2])
        return documented == pytest.approx(actual, abs=0.51 * 10**-decimal_count)
    if isinstance(documented, str):
        return isinstance(actual, str) and matches_text(documented, actual)
    return documented == actual


def parse_elided_json(text):
    return json.loads(re.sub(r",\s*\.\.\.(?=\s*[,\]}])", "", text))


@pytest.mark.parametrize(("language", "code", "output_language", "output"), EXAMPLES)
def test_example_prints_documented_output(
    language, code, output_language, output, server, tmp_path
):
    for module in re.findall(r"^import (torch|supervision|onnxruntime)", code, re.MULTILINE):
        pytest.importorskip(module)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    code = code.replace("localhost:8000", f"127.0.0.1:{server.port}")
    # An example whose documented output is an error must fail, and any other must succeed.
    expects_error = '"detail"' in output or "boxwright: error:" in output
    code = code.replace("curl ", "curl --fail-with-body --silent ")
    runner = ["bash", "-euo", "pipefail", "-c"] if language == "sh" else [sys.executable, "-c"]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    process = subprocess.run(
        [*runner, code],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
        errors="replace",
    )
    printed = process.stdout + process.stderr
    assert (process.returncode != 0) == expects_error, printed
    if output_language == "json":
        assert matches_json(parse_elided_json(output), json.loads(process.stdout)), printed
    elif output_language == "text":
        assert matches_text(output, printed), printed


@pytest.mark.parametrize(
    ("documented", "expected"),
    [
        ('{"a": [0.67, ...]}', True),
        ('{"b": "first ... last"}', True),
        ('{"a": [0.68]}', False),
        ('{"a": []}', False),
        ('{"c": 1}', False),
        ('{"b": "last ... first"}', False),
    ],
)
def test_output_comparison_detects_differences(documented, expected):
    actual = {"a": [0.6737, 2], "b": "first second last"}
    assert matches_json(parse_elided_json(documented), actual) == expected


def test_deployment_page_lists_every_setting():
    text = (ROOT / "docs/deployment.md").read_text()
    names = map(get_setting_name, Settings.model_fields)
    assert [name for name in names if f"`{name}`" not in text] == []


def test_links_resolve_to_files_and_headings():
    for page in PAGES:
        for target, section in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name}: {target}"
            if section:
                headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
                assert section in slugs, f"{page.name}: {target}#{section}"


def test_kubernetes_manifest_sets_only_existing_settings():
    deployment, *_ = yaml.safe_load_all((ROOT / "deploy/kubernetes.yaml").read_text())
    variables = deployment["spec"]["template"]["spec"]["containers"][0]["env"]
    setting_names = set(map(get_setting_name, Settings.model_fields))
    assert {variable["name"] for variable in variables} <= setting_names
