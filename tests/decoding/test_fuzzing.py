"""Damaged options and arbitrary shapes give a result or a `BoxwrightError`.

For longer: python -m tests.decoding.test_fuzzing ROUNDS
"""

import json
import random
import sys
import warnings

import numpy as np
import pytest

import boxwright
from boxwright.decoding.registry import MODEL_NAMES
from tests.decoding.test_interfaces import build_feature_cases
from tests.fuzzing import mutate_bytes

CASES = list(build_feature_cases().values())
EXTRAS = {
    "axes": "yx", "size_encoding": "log", "size_scale": "1e300", "center_bias": "0.5",
    "align": "top-left", "layout": "nhwc", "heatmaps": "logits", "score_threshold": "0",
    "top_k": "2", "flip": "true", "merge": "true", "nms": "linear", "quantization": "0.01:3",
    "resize": "none", "input_size": "64x48", "gather": "id[1:]", "anchors": "5,5, 9,9",
}  # fmt: skip
SPECIAL_VALUES = [np.nan, np.inf, -np.inf, 1e38, -1e38, 1e-40, 0]


def corrupt_tensor(tensor, rng):
    axis = rng.randrange(tensor.ndim)
    spotted = tensor.astype(np.float32)
    spotted.flat[rng.randrange(tensor.size) :: rng.choice([1, 7, 999])] = rng.choice(SPECIAL_VALUES)
    return rng.choice(
        [
            spotted,
            spotted.astype(np.float16),
            tensor.astype(rng.choice(["u1", "i2", "i8", "u8"])),
            tensor.take(range(rng.randrange(tensor.shape[axis] + 1)), axis),
            tensor.repeat(2, axis),
            tensor.take(0, axis),
            np.expand_dims(tensor, axis),
            np.moveaxis(tensor, axis, -1),
        ]
    )


def fuzz_once(seed):
    rng = random.Random(seed)
    tensors, options = map(dict, rng.choice(CASES))
    options |= dict(rng.sample(sorted(EXTRAS.items()), rng.choice([0, 0, 1, 2])))
    choice = rng.random()
    if choice < 0.35:
        name = rng.choice(sorted(options.keys() - {"config"}))
        options[name] = mutate_bytes(str(options[name]).encode(), rng).decode(errors="replace")
    elif choice < 0.45:
        options["model"] = rng.choice(MODEL_NAMES)
    elif choice < 0.9:
        every, state = rng.random() < 0.4, rng.random()
        for name in list(tensors) if every else [rng.choice(list(tensors))]:
            with np.errstate(all="ignore"):
                tensors[name] = corrupt_tensor(tensors[name], random.Random(state))
    try:
        result = boxwright.decode(tensors, **options)
    except boxwright.BoxwrightError:
        return False
    assert "null" not in json.dumps(json.loads(result.render())["images"])
    assert boxwright.DecodeResult.from_json(result.render()).render() == result.render()
    return True


@pytest.mark.parametrize("start", [0, 300])
def test_fuzzed_input_gives_result_or_error(start):
    assert 30 < sum(map(fuzz_once, range(start, start + 300))) < 250


if __name__ == "__main__":
    warnings.simplefilter("error", RuntimeWarning)
    crashes = {}
    for number in range(int(sys.argv[1])):
        try:
            fuzz_once(number)
        except Exception as error:
            crashes.setdefault(f"{error!r:.90}", number)
    sys.exit("\n".join(f"fuzz_once({seed}): {error}" for error, seed in crashes.items()) or 0)
