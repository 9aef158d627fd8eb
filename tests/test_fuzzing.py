import subprocess
import sys
from collections import Counter

import pytest

from tests.conftest import ROOT
from tests.fuzzing import TARGETS, run_fuzz_case

CASE_COUNT = 400
# The error codes that a target must produce. Annotation targets skip a corrupt file instead.
CORRUPTION_CODES = {
    "zip": {"damaged_archive", "unsupported_archive"},
    "tar": {"damaged_archive", "unsupported_archive"},
    "links": {"damaged_archive"},
    "one-file": {"no_boxes"},
    "npy": {"damaged_archive", "damaged_tensor", "non_finite_tensor"},
    "safetensors": {"damaged_tensor", "non_finite_tensor"},
    "json": {"invalid_json", "invalid_tensor"},
    "inference": {"invalid_json", "invalid_request"},
    "options": {"unknown_option", "invalid_option"},
}


@pytest.mark.parametrize("target", TARGETS)
def test_mutated_input_yields_valid_result_or_expected_error(target):
    outcomes = Counter(run_fuzz_case(target, seed) for seed in range(CASE_COUNT))
    accepted_count = outcomes.pop(None, 0)
    assert 0.03 * CASE_COUNT <= accepted_count < CASE_COUNT, "mutations must reach both outcomes"
    assert CORRUPTION_CODES.get(target, set()) <= outcomes.keys()


def test_schemathesis_finds_nothing_undocumented(server, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,"
    checks += "response_schema_conformance"
    command = [sys.executable, "-m", "schemathesis.cli", "run", ROOT / "openapi/openapi.json"]
    command += ["--url", server.url, "--checks", checks, "--seed", "1", "--max-examples", "25"]
    outcome = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert outcome.returncode == 0 and "Tested: 11" in outcome.stdout, outcome.stdout[-5000:]
