"""Any mix of options and odd boxes gives a whole result or one of our own errors."""

import json

import numpy as np
import pytest

import boxwright
from boxwright.anchors.result import get_result_adapter
from boxwright.cli.anchors_summary import format_summary
from boxwright.models.presets import PRESETS
from tests.anchors.scenes import make_crowded_pictures, make_random_sizes, pack_pictures
from tests.conftest import ROOT

CHOICES = {
    "k": [1, 2, 4, 7, 12, 64],
    "input_size": [1, 31, "33x2000", 1280, 1_000_000],
    "resize": ["stretch", "letterbox", "shortest", "none"],
    "metric": ["iou", "ratio"],
    "method": ["kmeans"],
    "sort": ["width"],
    "compare": ["1,1", "0.5,0.5, 3.5,2", "10,13, 999999,999999"],
    "spread": [True],
    "sweep": [2],
    "strides": ["1", "4,8,16,32", "16,16,1024"],
    "anchor_set": ["recommended", "fitted", "spread", "current"],
    "compare_input_sizes": ["1,4000x32", "999999"],
}


def make_random_job(seed):
    rng = np.random.default_rng(seed)

    def choose_value(values):
        return values[rng.integers(len(values))]

    options = {
        name: choose_value(values) for name, values in CHOICES.items() if rng.random() < 0.15
    }
    configs = [
        {"config": ROOT / "examples" / name} for name in ("model.cfg", "model.yaml", "model.config")
    ]
    options |= choose_value([*configs, *({"model": name} for name in PRESETS)])
    if rng.random() < 0.3:
        return make_random_sizes(
            seed, choose_value([1, 5, 100]), choose_value([0.01, 3, 50, 1e4])
        ), options
    shape = {
        "images": choose_value([1, 2, 9]),
        "boxes": choose_value([1, 30]),
        "spread": choose_value([0, 2]),
    }
    return pack_pictures(
        make_crowded_pictures(seed, typical=choose_value([0.001, 0.1, 2]), **shape)
    ), options


@pytest.mark.parametrize("seed", range(60))
def test_random_job_returns_result_or_raises_own_error(seed):
    source, options = make_random_job(seed)
    try:
        result = boxwright.fit_anchors(source, attach="configs,alternatives", **options)
    except boxwright.BoxwrightError as error:
        assert error.code in ("invalid_option", "invalid_config", "too_few_sizes", "invalid_sizes")
        return
    assert get_result_adapter().validate_json(result.render()).render() == result.render()
    assert None not in json.loads(result.render())["fit"].values() and format_summary(result)
    assert sorted(row for level in result.levels for row in level.mask) == list(
        range(len(result.anchors))
    )
    assert result.grid or len(np.unique(result.anchors, axis=0)) == result.options.k
