"""Decoding in Python needs only NumPy and pydantic, as the README's install for devices has."""

import subprocess
import sys

from tests.conftest import ROOT

SCRIPT = """
import sys

INSTALLED = {
    "boxwright", "numpy",
    "pydantic", "pydantic_core", "annotated_types", "typing_extensions", "typing_inspection",
}

class ImportBlocker:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name.partition(".")[0] not in INSTALLED | sys.stdlib_module_names:
            if not name.startswith("_sysconfigdata"):
                raise ModuleNotFoundError(name)

sys.meta_path.insert(0, ImportBlocker)
import numpy as np

import boxwright

for name, options in [("yolov8", {"model": "yolov8", "input_size": 320}), ("tensors", {})]:
    result = boxwright.decode(np.load(f"examples/{name}.npz"), score_threshold=0.5, **options)
    print(result.images[0].class_id.tolist())
"""


def test_decode_imports_only_numpy_and_pydantic():
    outputs = [
        subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
        for script in (SCRIPT, SCRIPT.replace("sys.meta_path.insert(0, ImportBlocker)", ""))
    ]
    assert outputs[0] == outputs[1] and "[0" in outputs[0]
