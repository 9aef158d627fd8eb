import os
from pathlib import Path

import numpy as np
import pytest

from tests.servers import run_server

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def server():
    with run_server() as server:
        yield server


@pytest.fixture(scope="session")
def real_data():
    directory = Path(os.environ.get("REAL_DATA", ROOT.parent / "shared"))
    if not (directory / "datasets/expected.json").exists():
        pytest.skip("REAL_DATA does not name a directory of public datasets and tensors")
    return directory


@pytest.fixture(scope="session")
def annotations_zip():
    return (ROOT / "examples/annotations.zip").read_bytes()


@pytest.fixture(scope="session")
def tensors_npz():
    return (ROOT / "examples/tensors.npz").read_bytes()


@pytest.fixture
def tensors():
    return dict(np.load(ROOT / "examples/tensors.npz"))
