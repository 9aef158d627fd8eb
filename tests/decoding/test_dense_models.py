"""Every dense model on generated outputs: its boxes, its options, and other models refusing it."""

import json
import subprocess
import sys
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

import boxwright
from boxwright.decoding import pipeline
from boxwright.decoding.registry import MODEL_NAMES
from boxwright.models.anchor_generators import EFFICIENTDET_GENERATOR, MULTISCALE_GENERATOR
from boxwright.models.dense_models import DENSE_MODELS
from boxwright.models.grid_option import parse_grid
from tests.conftest import ROOT
from tests.helpers import assert_same_rows, encode_npz, to_rows
from tests.reference import dense_encoding as encoding
from tests.reference.dense_encoding import FORMS, TRUTH, Scene, encode_form
from tests.reference.encoding import quantize_array

# These share a tensor between pixels and scores, which 8 bits cannot both hold.
PIXEL_EXPORTS = ("export", "corners", "rows", "deepstream", "pose", "yolov6", "pixels")
METADATA = {
    "description": "Ultralytics YOLO11n model",
    "task": "detect",
    "imgsz": "[128, 192]",
    "names": "{0: 'ant', 1: 'no', 2: 'cat', 3: 'dog', 4: 'eel'}",
}


def assert_detections(result, expected, image_index=0):
    assert_same_rows(to_rows(result.images[image_index]), expected, 0.01, 1e-5)


def get_decode_error(tensors, **options):
    with pytest.raises(boxwright.BoxwrightError) as caught:
        boxwright.decode(tensors, **options)
    return caught.value


def assert_other_models_refuse(tensors, options, is_expected):
    """Every other model must raise an error, or give a result that `is_expected` accepts."""
    shared = ("input_size", "image_size", "resize", "quantization", "score_threshold")
    kept = {name: options[name] for name in (*shared, "iou_threshold") if name in options}
    for model in set(MODEL_NAMES) - {options.get("model")}:
        for box_format in ("xyxy", "cxcywh") if model == "boxes" else [None]:
            parsed = pipeline.DecodeOptions.parse_values(
                kept | {"model": model, "box_format": box_format}
            )
            try:  # without the search for suggestions, which would take most of the time
                cached = pipeline._build_plan(tensors, parsed)
                result = pipeline._run_plan(
                    cached, tensors, parsed, pipeline.Limits(), lambda: None
                )
            except boxwright.BoxwrightError:
                continue
            assert is_expected(model, result), model


def assert_suggestions_advance(tensors, options, depth=2):
    """Follow every suggestion, and return the options under which the tensors decode."""
    try:
        boxwright.decode(tensors, **options)
    except boxwright.BoxwrightError as error:
        decodable = []
        for suggestion in error.suggestions if depth else ():
            assert suggestion.keys() <= set(error.option_names)
            try:
                boxwright.decode(tensors, **options | suggestion)
            except boxwright.BoxwrightError as next_error:
                assert next_error.detail != error.detail
            decodable += assert_suggestions_advance(tensors, options | suggestion, depth - 1)
        return decodable
    return [options]


def test_forms_cover_every_row_without_listed_anchors():
    covered = {id(DENSE_MODELS[form.model]) for form in FORMS.values()}
    uncovered = [name for name, model in DENSE_MODELS.items() if id(model) not in covered]
    assert all(name.startswith(("yolov3", "yolov4", "yolov5", "yolov7")) for name in uncovered)


@pytest.mark.parametrize("name", FORMS)
def test_form_decodes_boxes_and_landmarks(name):
    tensors, options, expected = encode_form(name)
    result = boxwright.decode(tensors, **options)
    assert_detections(result, expected)
    assert (result.coordinates, result.warnings) == ("input", [])
    (image,), count = result.images, FORMS[name].landmark_count
    if count:
        centers = (expected[:, None, :2] + expected[:, None, 2:4]) / 2
        points = centers + np.arange(count)[:, None] * encoding.LANDMARK_OFFSET
        np.testing.assert_allclose(image.landmarks, points, atol=0.01)
    assert (image.landmarks is None) == (not count)
    assert (image.visibility is None) == ("pose" not in name)


@pytest.mark.parametrize("name", FORMS)
def test_form_decodes_batch_into_image_pixels(name):
    (full, options, expected), (empty, _, _) = encode_form(name), encode_form(name, [])
    batch = {
        key: tensor if tensor.ndim == 2 else np.concatenate([empty[key], tensor])
        for key, tensor in full.items()
    }
    width, height = FORMS[name].input_size
    sizes = [(10, 10), (2 * width, 3 * height)]
    result = boxwright.decode(batch, **options, image_size=sizes, resize="stretch")
    assert result.images[0].xyxy.shape == (0, 4)
    assert_same_rows(to_rows(result.images[1]), expected * [2, 3, 2, 3, 1, 1], 0.03, 1e-5)


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("dtype", [np.float16, np.int8])
def test_form_decodes_narrow_types_as_their_values(name, dtype):
    tensors, options, expected = encode_form(name)
    if dtype == np.float16:
        stored = {key: tensor.astype(dtype) for key, tensor in tensors.items()}
        values, quantization = {key: stored[key].astype(float) for key in stored}, None
    elif name.endswith(PIXEL_EXPORTS):
        integers, (_, zero_point), _ = quantize_array(tensors["0"], dtype)
        error = get_decode_error(integers, **options, quantization=(0.75, zero_point))
        assert "steps of 0.75" in error.detail
        return
    else:
        parts = {key: quantize_array(tensor, dtype) for key, tensor in tensors.items()}
        stored, quantization, values = (
            {key: part[index] for key, part in parts.items()} for index in range(3)
        )
    found = to_rows(boxwright.decode(stored, **options, quantization=quantization).images[0])
    assert len(found) == len(expected)
    assert_same_rows(found, to_rows(boxwright.decode(values, **options).images[0]))


@pytest.mark.parametrize("name", FORMS)
def test_form_decodes_class_counts_that_equal_other_channels(name):
    for class_count in (1, 2, 3, 4, 32, 64):
        tensors, options, expected = encode_form(name, class_count=class_count)
        assert_detections(boxwright.decode(tensors, **options), expected)


@pytest.mark.parametrize("name", FORMS)
def test_form_decodes_crowd_at_low_threshold(name):
    corners = np.array(list(product(range(4, 112, 16), repeat=2)))
    scores = np.linspace(0.95, 0.55, len(corners))
    truth = np.c_[corners, corners + 14, scores, np.arange(len(corners))]
    tensors, options, expected = encode_form(name, truth)
    options |= {"nms": "none", "max_detections": 100_000}
    rows = to_rows(boxwright.decode(tensors, **options, score_threshold=1e-4).images[0])
    assert len(rows) > len(expected)
    assert_same_rows(rows[: len(expected)], expected, 0.01, 1e-5)


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("class_count", [1, 23])
def test_other_models_refuse_form_or_give_its_boxes(name, class_count):
    tensors, options, expected = encode_form(name, class_count=class_count)

    def is_expected(model, result):
        rows = to_rows(result.images[0])
        return rows.shape == expected.shape and np.allclose(rows, expected, atol=0.01)

    with np.errstate(all="ignore"):
        assert_other_models_refuse(tensors, options, is_expected)


@pytest.mark.parametrize("name", FORMS)
def test_error_without_options_suggests_model_and_names_missing_options(name):
    tensors, options, expected = encode_form(name, class_count=1 if "pose" in name else 5)
    error = get_decode_error(tensors)
    row = DENSE_MODELS[options["model"]]
    (suggestion,) = (item for item in error.suggestions if DENSE_MODELS[item["model"]] is row)
    assert error.option_names[0] == "model"
    second_try = suggestion | {key: options[key] for key in error.option_names if key in options}
    assert_detections(boxwright.decode(tensors, **second_try), expected)


@pytest.mark.parametrize("name", ["yolov8 6 heads", "yolox pixels", "boxes xyxy", "scrfd 9"])
def test_suggestions_never_repeat_error(name):
    tensors, options, _ = encode_form(name)
    start = {"image_size": "600x400"} | ({"input_size": "192x128"} if "boxes" in name else {})
    models = [found["model"] for found in assert_suggestions_advance(tensors, start, depth=3)]
    assert options["model"] in models


def test_error_names_every_missing_option():
    tensors, _, _ = encode_form("boxes xyxy")
    integers = {name: quantize_array(tensor)[0] for name, tensor in tensors.items()}
    error = get_decode_error(integers, model="boxes", image_size=(9, 9), format="coco")
    assert error.option_names == ["input_size", "box_format", "resize", "image_ids", "quantization"]


@pytest.mark.parametrize(
    ("name", "changes", "suggestion"),
    [
        ("yolov8 3 heads", {"input_size": 640}, {"input_size": "192x128"}),
        ("yolo11 export", {"input_size": "128x192"}, {"input_size": "192x128"}),
        ("yolo11 fractions", {"input_size": "128x192"}, {"input_size": "192x128"}),
        ("yolo11 export", {"model": "yolov5"}, {"model": "yolov8"}),
        ("yolo11 pose", {"num_keypoints": None}, {"num_keypoints": 3}),
        ("boxes cxcywh", {"box_format": "xyxy"}, {"box_format": "cxcywh"}),
        ("yolov8 6 heads", {"layout": "nchw"}, {"layout": "nhwc"}),
    ],
)
def test_error_suggests_correction(name, changes, suggestion):
    tensors, options, _ = encode_form(name, class_count=1)
    assert suggestion in get_decode_error(tensors, **options | changes).suggestions


@pytest.mark.parametrize("name", ["yolo11 rows", "detr"])
def test_flip_requires_nms(name):
    tensors, options, _ = encode_form(name)
    pair = {key: tensor.repeat(2, 0) for key, tensor in tensors.items()}
    assert get_decode_error(pair, **options, flip=True).suggestions == [{"nms": "hard"}]


def test_boxes_model_suggests_dropping_background_column():
    tensors, options, expected = encode_form("boxes xyxy", class_count=1)
    tensors["0"] = np.concatenate([1 - tensors["0"], tensors["0"]], 2)
    (suggestion,) = get_decode_error(tensors, **options).suggestions
    assert_detections(boxwright.decode(tensors, **options | suggestion), expected)


@pytest.mark.parametrize("name", ["yolo11 export", "yolox raw", "scrfd 9", "nanodet"])
def test_decode_rejects_transposed_image_size(name):
    truth = [[4, 30, 40, 70, 0.9, 0], [150, 40, 186, 90, 0.8, 0]]
    tensors, options, _ = encode_form(name, truth)
    error = get_decode_error(tensors, **options, image_size="300x600", resize="letterbox")
    assert error.suggestions == [{"image_size": "600x300"}]


def test_decode_accepts_box_that_overhangs_image():
    tensors, options, _ = encode_form("scrfd 6", [[80, 0, 110, 28, 0.9, 0]])
    options |= {"image_size": "384x180", "resize": "letterbox", "align": "center"}
    assert_detections(boxwright.decode(tensors, **options), [[160, 0, 220, 18, 0.9, 0]])


@pytest.mark.parametrize(
    ("name", "expected_box"),
    [
        # 101x75 becomes 172x128: 10 pixels of margin, and each axis has its own scale.
        ("yolo11 export", [0, 14 * 75 / 128, 32 * 101 / 172, 58 * 75 / 128]),
        ("scrfd 6", np.array([10, 14, 42, 58]) * 75 / 128),
    ],
)
def test_letterbox_follows_model_rule(name, expected_box):
    tensors, options, _ = encode_form(name, TRUTH[:1])
    result = boxwright.decode(tensors, **options, image_size=(101, 75), resize="letterbox")
    assert_detections(result, [[*expected_box, 0.9, 0]])


def test_detr_needs_no_input_size_when_stretched():
    tensors, _, expected = encode_form("detr")
    for resize in ("stretch", "shortest"):
        result = boxwright.decode(tensors, model="detr", image_size=(192, 128), resize=resize)
        assert_detections(result, expected)
    assert get_decode_error(tensors, model="detr").option_names == ["input_size"]


def test_options_select_classes_and_labels():
    truth = [[10, 14, 42, 58, 0.9, 0], [11, 14, 42, 58, 0.8, 1], [50, 74, 78, 122, 0.7, 1]]
    tensors, options, expected = encode_form("yolo11 export", truth, class_count=2)
    options["labels"] = {0: "cat", 1: "dog"}
    assert_detections(boxwright.decode(tensors, **options), expected)
    assert_detections(boxwright.decode(tensors, **options, class_agnostic=True), expected[::2])
    for classes in ("dog", [1], "1"):
        result = boxwright.decode(tensors, **options, classes=classes, max_detections=1)
        assert_detections(result, expected[1])
    for classes in ("bird", 2, -1):
        assert get_decode_error(tensors, **options, classes=classes).option_names == ["classes"]


def test_coco_format_takes_validator_defaults(server):
    tensors, options, _ = encode_form("yolo11 export", [[10, 14, 42, 58, 0.9, 0]], class_count=2)
    tensors["0"][0, 5, tensors["0"][0, 4].argmax()] = 0.01
    assert len(boxwright.decode(tensors, **options, score_threshold=0.001).images[0]) == 1
    options |= {"format": "coco", "image_ids": [7], "category_ids": [3, 5]}
    options |= {"image_size": (192, 128), "resize": "letterbox"}
    with boxwright.Client(server.url) as client:
        for decode in (boxwright.decode, client.decode):
            assert [row["category_id"] for row in decode(tensors, **options).to_coco()] == [3, 5]


def test_finished_rows_count_classes_from_labels():
    tensors, options, _ = encode_form("yolo11 rows")
    result = boxwright.decode(tensors, **options)
    assert (result.num_classes, result.options.nms) == (None, "none")
    assert boxwright.decode(tensors, **options, labels="coco").num_classes == 80
    assert get_decode_error(tensors, **options, labels="a,b").option_names == ["labels"]


def test_metadata_supplies_model_size_and_labels(tmp_path, server):
    tensors, _, expected = encode_form("yolo11 export")
    (path := tmp_path / "metadata.yaml").write_text(
        "description: Ultralytics YOLO11n model\ntask: detect\nimgsz:\n- 128\n- 192\n"
        "names:\n  0: ant\n  1: no\n  2: cat\n  3: dog\n  4: eel\n"
    )
    model_metadata = type("ModelMetadata", (), {"custom_metadata_map": METADATA})()
    with boxwright.Client(server.url) as client:
        for decode, config in product(
            (boxwright.decode, client.decode), (METADATA, path, model_metadata)
        ):
            result = decode(tensors, config=config, image_size=(192, 128))
            assert_detections(result, expected)
            assert (result.options.model, result.labels[1]) == ("yolo11", "no")


def test_metadata_supplies_keypoints_of_two_values():
    tensors, _, expected = encode_form("yolo11 pose")
    metadata = METADATA | {"task": "pose", "kpt_shape": "[3, 2]"}
    result = boxwright.decode(np.delete(tensors["0"], [11, 14, 17], 1), config=metadata)
    assert_detections(result, expected)
    assert (result.images[0].landmarks.shape, result.images[0].visibility) == ((3, 3, 2), None)


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"task": "segment"}, "unsupported_export"),
        ({"imgsz": "[oops"}, "invalid_config"),
        ({"names": "__import__('os')"}, "invalid_config"),
        ({"names": None, "imgsz": 0}, "invalid_config"),
    ],
)
def test_metadata_rejects_other_tasks_and_invalid_values(changes, code):
    assert get_decode_error(encode_form("yolo11 export")[0], config=METADATA | changes).code == code


@pytest.mark.parametrize("model", ["retinanet", "ssd300", "efficientdet", "ssd-mobilenet"])
def test_fitted_grid_decodes_without_conversion(model, annotations_zip, server):
    grid = server.post("/anchors", annotations_zip, model=model).json()["grid"]
    is_torchvision = model in ("retinanet", "ssd300")
    encode = encoding.encode_torchvision if is_torchvision else encoding.encode_tensorflow
    tensors = encode(Scene(TRUTH, 5, (300, 300)), model, grid=parse_grid(grid))
    expected = np.add(TRUTH, [0, 0, 0, 0, 0, model == "ssd300"])
    options = {"model": model, "input_size": 300}
    local = boxwright.decode(tensors, **options, grid=grid)
    assert_detections(local, expected)
    response = server.post("/decode", encode_npz(tensors), **options, grid=json.dumps(grid))
    assert response.content == local.render()


def test_pipeline_config_supplies_anchors_and_size():
    from boxwright.models.configs import read_config
    from boxwright.options import OptionFile

    path = ROOT / "examples/model.config"
    spec = read_config(OptionFile(path.name, path.read_bytes()))
    truth = TRUTH * [1, 1, 1, 1, 1, 0]
    scene = Scene(truth, spec.num_classes, spec.input_size)
    tensors = encoding.encode_tensorflow(scene, "ssd-mobilenet", grid=spec.anchor_generator)
    assert_detections(boxwright.decode(tensors, config=path), truth)


@pytest.mark.parametrize(
    ("model", "side", "grid"),
    [
        ("ssd-mobilenet", 320, MULTISCALE_GENERATOR),
        ("efficientdet", 512, EFFICIENTDET_GENERATOR),
        ("efficientdet", 640, replace(EFFICIENTDET_GENERATOR, anchor_scale=3)),
    ],
)
def test_error_suggests_grid_that_tensors_cannot_show(model, side, grid):
    tensors = encoding.encode_tensorflow(Scene(TRUTH, 5, (side, side)), model, grid=grid)
    error = get_decode_error(tensors, model=model, input_size=side)
    assert grid in [parse_grid(item["grid"]) for item in error.suggestions if "grid" in item]


@pytest.mark.parametrize("model", ["retinanet", "ssd300"])
def test_torchvision_postprocessing_gives_same_detections(model):
    torch, torchvision = pytest.importorskip("torch"), pytest.importorskip("torchvision")
    detection, rng = torchvision.models.detection, np.random.default_rng(0)
    backbone = torch.nn.Identity()
    if model == "retinanet":
        backbone.out_channels, strides = 1, (8, 16, 32, 64, 128)
        network = detection.retinanet.RetinaNet(backbone, 3, min_size=150, max_size=400)
    else:
        backbone.out_channels, strides = [1] * 6, (8, 16, 32, 64, 100, 300)
        generator = detection.anchor_utils.DefaultBoxGenerator(
            [[2], [2, 3], [2, 3], [2, 3], [2], [2]],
            scales=[0.07, 0.15, 0.33, 0.51, 0.69, 0.87, 1.05],
            steps=list(strides),
        )
        network = detection.ssd.SSD(backbone, generator, (300, 300), 3)
    images, _ = network.eval().transform([torch.zeros(3, 300, 500)])
    maps = [torch.zeros(1, 1, *(-(-n // s) for n in images.tensors.shape[2:])) for s in strides]
    (anchors,) = network.anchor_generator(images, maps)
    background = [8, 0, 0] if model == "ssd300" else -6
    outputs = {
        "cls_logits": torch.tensor(rng.normal(background, 2.5, (1, len(anchors), 3))),
        "bbox_regression": torch.tensor(rng.normal(0, 0.5, (1, len(anchors), 4))),
    }
    arguments = outputs, [anchors.double()]
    if model == "retinanet":
        counts = [9 * item.numel() for item in maps]
        by_level = {name: list(tensor.split(counts, 1)) for name, tensor in outputs.items()}
        arguments = by_level, [list(anchors.double().split(counts))]
    detections = network.postprocess_detections(*arguments, images.image_sizes)
    (expected,) = network.transform.postprocess(detections, images.image_sizes, [(300, 500)])
    rows = np.column_stack([expected[key] for key in ("boxes", "scores", "labels")])

    input_size = (400, 150) if model == "retinanet" else None
    result = boxwright.decode(outputs, model=model, image_size=(500, 300), input_size=input_size)
    rows = rows[(rows[:, 2:4] > rows[:, :2]).all(1)]  # torchvision keeps boxes with no area
    assert_same_rows(to_rows(result.images[0])[: len(rows)], rows, 0.01, 1e-5)
    assert result.images[0].truncated


def test_cached_plan_checks_values_and_sizes_on_every_call():
    tensors, options, expected = encode_form("yolo11 export")
    options["resize"] = "stretch"
    for factor in (1, 2):
        result = boxwright.decode(tensors, **options, image_size=(192 * factor, 128))
        assert_detections(result, expected * [factor, 1, factor, 1, 1, 1])
    tensors["0"][0, 5, 9] = np.nan
    assert get_decode_error(tensors, **options, image_size=(192, 128)).code == "non_finite_tensor"


def test_plan_cache_stays_bounded_and_rereads_files(tmp_path):
    tensors, options, _ = encode_form("yolo11 export", class_count=1)
    for index in range(2 * pipeline._MAX_CACHED_PLANS):
        (path := tmp_path / "labels.txt").write_text(f"class {index}")
        assert boxwright.decode(tensors, **options, labels=path).labels == [f"class {index}"]
    assert len(pipeline._plans) <= pipeline._MAX_CACHED_PLANS


def test_python_decode_imports_only_numpy_and_pydantic():
    code = (
        "import sys, numpy as np, pydantic.main, boxwright\n"
        f"boxwright.decode(np.zeros((9, 504)), config={METADATA})\n"
        "print(*{name.partition('.')[0] for name in sys.modules} - sys.stdlib_module_names)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    pydantic_packages = {
        "pydantic_core",
        "annotated_types",
        "typing_extensions",
        "typing_inspection",
    }
    packages = {name for name in loaded if not name.startswith("_")} - pydantic_packages
    assert packages - {"sitecustomize"} == {"boxwright", "numpy", "pydantic"}


def test_finished_rows_reject_transposed_input_size():
    tensors, options, _ = encode_form("yolo11 rows", [[150, 40, 186, 90, 0.8, 0]])
    error = get_decode_error(tensors, **options | {"input_size": "128x192"})
    assert error.suggestions == [{"input_size": "192x128"}]


@pytest.mark.parametrize("fill", [0, 0.001])
@pytest.mark.parametrize(("model", "row_count"), [("yolov5", 1512), ("yolox", 504)])
def test_export_decodes_with_constant_background(model, row_count, fill):
    rows = np.full((1, row_count, 7), float(fill))
    rows[0, 100] = 50, 60, 20, 40, 0.9, 0, 1
    result = boxwright.decode(rows, model=model, input_size="192x128")
    assert_detections(result, [[40, 40, 60, 80, 0.9, 1]])
