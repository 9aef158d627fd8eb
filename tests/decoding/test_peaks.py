import ml_dtypes
import numpy as np
import pytest

import boxwright
from boxwright.decoding.heatmap.peaks import find_peaks
from boxwright.decoding.heatmap.score_maps import MeanScoreMap, ScoreMap
from boxwright.tensors.tensor import Tensor
from tests.helpers import assert_same_rows, to_rows
from tests.reference import decoding as reference
from tests.reference.encoding import TENSORS, count_channels, encode_heatmaps

DTYPES = [np.float32, np.float16, np.float64, ml_dtypes.bfloat16]
MAPS = {
    "noise": lambda rng, shape: rng.normal(-4, 2, shape),
    "plateaus": lambda rng, shape: rng.integers(-3, 1, shape) * rng.choice([1.0, -1e-9], shape),
    "constant": lambda rng, shape: np.full(shape, -2.0),
    "saturated": lambda rng, shape: rng.uniform(20, 90, shape),
    "few": lambda rng, shape: np.where(
        rng.random(shape) < 0.003, rng.normal(-1, 2, shape), -np.inf
    ),
    "flat background": lambda rng, shape: np.where(
        rng.random(shape) < 0.002, rng.random(shape), -9
    ),
    "ramp": lambda rng, shape: np.linspace(-9, 3, np.prod(shape)).reshape(shape),
}


def find_peaks_dense(heatmap, top_k, kernel):
    """The reference's rule over whole arrays, for maps too large for its loop."""
    values, pad = heatmap.astype(np.float64), [(0, 0), *[(kernel // 2,) * 2] * 2]
    padded = np.pad(values, pad, constant_values=-np.inf)
    pooled = np.lib.stride_tricks.sliding_window_view(padded, (kernel, kernel), (1, 2)).max((3, 4))
    indices = np.argwhere((values == pooled) & (values > -np.inf))
    return indices[np.argsort(-values[tuple(indices.T)], kind="stable")[:top_k]].tolist()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", MAPS)
def test_peak_search_matches_dense_search(kind, dtype):
    rng = np.random.default_rng(0)
    for shape in [(1, 1, 1), (3, 1, 40), (2, 7, 1), (7, 53, 61), (5, 131, 127), (72, 128, 128)]:
        heatmap = MAPS[kind](rng, shape).astype(dtype)
        kernel = 3 if heatmap.size > 1e6 else int(rng.choice([1, 3, 5, 9]))
        expected = find_peaks_dense(heatmap, 1000, kernel)
        channels_last = heatmap.transpose(1, 2, 0).copy().transpose(2, 0, 1)
        for cells in (
            heatmap,
            channels_last,
            np.asfortranarray(heatmap),
            heatmap[:, ::-1].copy()[:, ::-1],
        ):
            for top_k in (1, 100, 1000):
                peaks = find_peaks(ScoreMap(Tensor("map", cells), False), top_k, kernel)
                assert (
                    np.column_stack([peaks.class_id, peaks.y, peaks.x]).tolist() == expected[:top_k]
                )


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("kind", MAPS)
def test_mean_map_search_matches_dense_search(kind, dtype):
    rng = np.random.default_rng(0)
    for shape in [(1, 1, 1), (7, 53, 61), (12, 131, 127)]:
        views = [MAPS[kind](rng, shape).astype(dtype) for _ in range(2)]
        original, mirrored = (1 / (1 + np.exp(-view.astype(float))) for view in views)
        mean = (original + mirrored[..., ::-1]) / 2
        expected = find_peaks_dense(np.where(mean > 0, mean, -np.inf), 1000, 3)
        score_map = MeanScoreMap(*(ScoreMap(Tensor("map", view), False) for view in views))
        for top_k in (1, 100, 1000):
            peaks = find_peaks(score_map, top_k, 3)
            assert np.column_stack(peaks[1:]).tolist() == expected[:top_k]


@pytest.mark.parametrize("seed", range(56))
def test_cornernet_matches_reference(seed):
    rng = np.random.default_rng(seed)
    batch, classes, height, width = rng.integers(1, [3, 5, 14, 14])
    dtype, make = DTYPES[seed % 4], list(MAPS.values())[seed % 7]
    tensors = {}
    for name in TENSORS["cornernet"]:
        shape = (batch, count_channels(name, classes), height, width)
        tensors[name] = (make(rng, shape) if "heatmap" in name else rng.random(shape)).astype(dtype)
    options = {"top_k": int(rng.choice([3, 30])), "kernel": int(rng.choice([1, 3, 5]))}
    layout = rng.choice(["nchw", "nhwc"])
    given = {
        n: t if layout == "nchw" else t.transpose(0, 2, 3, 1).copy() for n, t in tensors.items()
    }
    result = boxwright.decode(given, layout=str(layout), heatmaps="logits", **options)
    assert len(result.images) == batch
    for index, image in enumerate(result.images):
        assert_same_rows(to_rows(image), reference.decode_cornernet(tensors, index, **options))


def test_batch_decodes_images_independently():
    singles = [
        encode_heatmaps("centernet", [(i, 2, i + 9, 30, i)], 80, (128, 128)) for i in range(4)
    ]
    batch = {name: np.concatenate([item[name] for item in singles]) for name in singles[0]}
    result = boxwright.decode(batch, model="centernet")
    assert [image.xyxy.tolist() for image in result.images] == [
        [[i, 2, i + 9, 30]] for i in range(4)
    ]


def test_decode_detects_channels_last():
    tensors = encode_heatmaps("cornernet", [(1.5, 2.25, 8.5, 5.75, 2)], 3, (11, 7))
    result = boxwright.decode(
        {name: tensor[0].transpose(1, 2, 0).copy() for name, tensor in tensors.items()}
    )
    assert result.options.layout == "nhwc"
    assert_same_rows(
        to_rows(result.images[0]), [1.5, 2.25, 8.5, 5.75, reference.compute_sigmoid(4), 2]
    )


def test_cornernet_drops_inverted_boxes():
    tensors = encode_heatmaps("cornernet", [(1, 1, 8, 8, 0)], 1, (10, 10))
    assert len(boxwright.decode(tensors).images[0]) == 1
    upside_down = {name: tensor[:, :, ::-1] for name, tensor in tensors.items()}
    assert len(boxwright.decode(upside_down).images[0]) == 0


def test_ae_threshold_excludes_equal_distance():
    tensors = encode_heatmaps("cornernet", [(1, 1, 8, 8, 0)], 1, (10, 10))
    tensors["tag_br"] += 0.5
    assert [len(boxwright.decode(tensors, ae_threshold=t).images[0]) for t in (0.5, 0.500001)] == [
        0,
        1,
    ]


@pytest.mark.parametrize("dtype", DTYPES)
def test_probabilities_get_no_second_sigmoid(tensors, dtype):
    expected = to_rows(boxwright.decode(tensors).images[0])
    for name in ("heatmap_tl", "heatmap_br"):
        tensors[name] = (1 / (1 + np.exp(-tensors[name]))).astype(dtype)
    result = boxwright.decode(tensors)
    assert result.options.heatmaps == "probabilities"
    assert_same_rows(to_rows(result.images[0]), expected, scores=0.004)
    assert boxwright.decode(tensors, heatmaps="logits").warnings[0].code == "second_sigmoid"


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("stray", "kind"),
    [(1.04, "probabilities"), (-0.04, "probabilities"), (1.06, "logits"), (-0.06, "logits")],
)
def test_probability_detection_tolerates_rounding(tensors, dtype, stray, kind):
    expected = to_rows(boxwright.decode(tensors).images[0])
    for name in ("heatmap_tl", "heatmap_br"):
        tensors[name] = (1 / (1 + np.exp(-tensors[name]))).astype(dtype)
        tensors[name][..., -1, -1] = stray
    result = boxwright.decode(tensors, ae_threshold=0.1)
    assert result.options.heatmaps == kind
    if kind == "probabilities":
        assert_same_rows(to_rows(result.images[0]), expected, scores=0.004)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("value", [np.nan, -np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("name", ["heatmap_br", "tag_tl", "offset_br"])
@pytest.mark.parametrize("index", [0, -1])
def test_non_finite_values_name_their_tensor(name, value, dtype, index):
    tensors = encode_heatmaps("cornernet", [(1, 1, 8, 8, 0)], 3, (101, 99), background=-9)
    tensors[name].flat[index] = value
    tensors[name] = tensors[name].astype(dtype)
    if "heatmap" in name and value == -np.inf:
        assert boxwright.decode(tensors).images[0].xyxy[0].tolist() == [1, 1, 8, 8]
    else:
        with pytest.raises(boxwright.InputError, match=name):
            boxwright.decode(tensors)
