"""The anchors in each output, parsed without the product's writers, against the selected set."""

import re
from dataclasses import replace

import numpy as np
import pytest
import yaml

import boxwright
from boxwright.anchors.export.frameworks import list_frameworks
from boxwright.models.anchor_generators import Pyramid
from boxwright.models.presets import PRESETS
from tests.anchors.scenes import make_random_sizes
from tests.conftest import ROOT
from tests.models.samples import read_text
from tests.reference import datasets

CONFIGS = [ROOT / "examples" / f"model.{suffix}" for suffix in ("cfg", "yaml", "config")]
MODELS = [name for name, preset in PRESETS.items() if preset.anchors and list_frameworks(preset)]
SIMILAR_SIZES = np.random.default_rng(0).uniform(60, 90, (200, 2))


def execute_python(text):
    exec(text, variables := {})
    return variables


def parse_numbers(text, key):
    return [float(item) for item in re.search(rf"^\s*{key} ?= ?(.*)", text, re.M)[1].split(",")]


def parse_fields(text):
    """Parse the `name: value` lines of a pipeline.config fragment."""
    return yaml.safe_load("\n".join(re.findall(r"^ *(\w+: .*)", text, re.M)))


def compute_pyramid_anchors(sizes, ratios):
    return [
        (size / ratio**0.5, size * ratio**0.5) for row in sizes for ratio in ratios for size in row
    ]


def compute_ssd_anchors(sizes, ratios_by_level):
    anchors = []
    for size, next_size, ratios in zip(sizes, sizes[1:], ratios_by_level, strict=False):
        anchors += [(size, size), ((size * next_size) ** 0.5,) * 2]
        for root in np.sqrt(ratios):
            anchors += [(size * root, size / root), (size / root, size * root)]
    return np.minimum(anchors, 300)


def compute_mmdet_anchors(head):
    generator = head["anchor_generator"]
    if "base_sizes" in generator:
        return generator["base_sizes"][::-1]
    if "min_sizes" in generator:
        sizes = [*generator["min_sizes"], generator["max_sizes"][-1]]
        return compute_ssd_anchors(sizes, generator["ratios"])
    sizes = np.outer(generator["strides"], generator["scales"])
    return compute_pyramid_anchors(sizes, generator["ratios"])


def compute_torchvision_anchors(text):
    generator = re.search(r"anchor_generator = .*?\((.*?)^\)", text, re.S | re.M)[1]
    arguments = eval(f"dict({generator})")
    if "sizes" in arguments:
        return compute_pyramid_anchors(arguments["sizes"], arguments["aspect_ratios"][0])
    return compute_ssd_anchors(np.multiply(arguments["scales"], 300), arguments["aspect_ratios"])


def parse_written_anchors(result, format_name):
    """Return the (k, 2) anchors of an output, in input pixels."""
    text, model = result.render(format_name).decode(), result.plan.model
    match format_name:
        case "txt":
            anchors = text.split(",")
        case "config":
            anchors = read_text(text).anchors
        case "darknet":
            anchors = np.multiply(parse_numbers(text, "anchors"), 32 if "[region]" in text else 1)
        case "yolov5":
            anchors = yaml.safe_load(text)["anchors"]
        case "paddle":
            anchors = yaml.safe_load(text)["YOLOv3Head"]["anchors"]
        case "mmyolo":
            anchors = execute_python(text)["anchors"]
        case "mmdet":
            config = execute_python(text)["model"]
            anchors = compute_mmdet_anchors(config.get("bbox_head") or config["rpn_head"])
        case "torchvision":
            anchors = compute_torchvision_anchors(text)
        case "detectron2":
            generator = yaml.safe_load(text)["MODEL"]["ANCHOR_GENERATOR"]
            anchors = compute_pyramid_anchors(generator["SIZES"], generator["ASPECT_RATIOS"][0])
        case "efficientdet" | "tensorflow":
            fields, generator = parse_fields(text), model.anchor_generator
            generator = type(generator)(**{name: fields[name] for name in vars(generator)})
            anchors = np.concatenate(generator.compute_shapes(model.input_size), axis=1).T
    return np.array(anchors, float).reshape(-1, 2)


def check_written_anchors(result, expected):
    """Compare every suitable format with `expected`, and return the number of formats."""
    format_names = [item.name for item in result.formats if not item.suggestions]
    for name in format_names:
        written = parse_written_anchors(result, name)
        assert written.shape == expected.shape, name
        if not result.grid:
            np.testing.assert_allclose(written, expected, atol=1e-5, err_msg=name)
            continue
        # A result lists a grid's anchors by area. torchvision rounds a pyramid's to even pixels.
        tolerance = 1.001 if isinstance(result.grid, Pyramid) else 0.001
        if name == "mmdet" and result.selected.grid == PRESETS["retinanet"].anchor_generator:
            tolerance += 0.016 * expected  # torchvision truncates its default sizes
        matches = (np.abs(written[:, None] - expected) <= tolerance).all(2)
        assert matches.any(0).all() and matches.any(1).all(), name
    return len(format_names)


@pytest.mark.parametrize("model", [*MODELS, *CONFIGS], ids=lambda item: getattr(item, "name", item))
def test_outputs_hold_selected_anchor_set(model):
    source = datasets.pack_zip(datasets.to_voc(datasets.make_random_dataset(0)))
    options = {"config" if model in CONFIGS else "model": model, "attach": "configs"}
    result = boxwright.fit_anchors(source, **options)
    assert check_written_anchors(result, result.verdict.anchors) >= 1
    for name, anchor_set in (("fitted", result), ("current", result.baseline)):
        selected = replace(result, options=result.options.model_copy(update={"anchor_set": name}))
        check_written_anchors(selected, anchor_set.anchors)
        text = selected.render(result.formats[0].name).decode()
        assert re.match(rf"# .*Boxwright: the {name} ", text)


def test_named_model_writes_recommended_set_and_bare_call_writes_fit():
    result = boxwright.fit_anchors(SIMILAR_SIZES, model="yolov4", attach="configs")
    assert not np.array_equal(result.verdict.anchors, result.anchors)
    assert check_written_anchors(result, result.verdict.anchors) >= 2
    assert f"{result.selected_name.capitalize()} anchors, to scale".encode() in result.render("svg")
    result = boxwright.fit_anchors(SIMILAR_SIZES, attach="configs")
    check_written_anchors(result, result.anchors)


def test_current_set_changes_only_classes_and_filters(tmp_path):
    text = CONFIGS[0].read_text().replace("mask = 0,1,2", "mask = 1,2,3")
    (config := tmp_path / "tiny.cfg").write_text(text)
    result = boxwright.fit_anchors(
        SIMILAR_SIZES, config=config, anchor_set="current", num_classes=2
    )
    expected = text.replace("classes=80", "classes=2").replace("filters=255", "filters=21")
    assert result.render("config").decode().partition("\n")[2] == expected


@pytest.mark.parametrize(
    ("options", "patterns"),
    [
        ({"format": "darknet", "resize": "letterbox"}, ["^max=230$", "^mosaic=0$", "^classes=7$"]),
        ({"format": "yolov5"}, ["^nc: 7$", "--noautoanchor"]),
        ({"format": "config", "config": CONFIGS[0]}, ["^max=230$"]),
        ({"format": "config", "config": CONFIGS[1]}, ["--img 640 --noautoanchor"]),
        ({"format": "mmdet"}, ["num_classes=7,"]),
        ({"format": "mmdet", "model": "faster-rcnn"}, [r"roi_head.*=7\)", r"min_pos_iou=0\)"]),
        ({"format": "mmyolo"}, ["num_classes=7,"]),
        (
            {"format": "paddle", "model": "yolov4", "strides": "16,32,64", "input_size": 640},
            ["max_boxes: 460", "downsample_ratio: 64$", "iou_thresh: 0.213", "^num_classes: 7"],
        ),
        ({"format": "torchvision"}, ["^num_classes = 8 "]),
        ({"format": "detectron2"}, ["RETINANET:\n +NUM_CLASSES: 7$"]),
        ({"format": "efficientdet"}, ["^num_classes: 8 ", "^max_instances_per_image: 231$"]),
        ({"format": "tensorflow"}, ["num_classes: 7$", "max_number_of_boxes: 230$"]),
    ],
)
def test_outputs_set_training_parameters(options, patterns):
    rows = [
        f"a.jpg,640,480,cat,{index},{index},{index + width:.0f},{index + height:.0f}"
        for index, (width, height) in enumerate(make_random_sizes(0, 230).clip(5, 200))
    ]
    source = "\n".join(["filename,width,height,class,xmin,ymin,xmax,ymax", *rows]).encode()
    text = boxwright.fit_anchors(source, num_classes=7, **options).render().decode()
    assert [pattern for pattern in patterns if not re.search(pattern, text, re.M)] == []


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"format": "darknet", "input_size": 500}, [{"input_size": "512x512"}]),
        ({"format": "paddle", "input_size": "500x320"}, [{"input_size": "512x320"}]),
        ({"format": "paddle", "strides": "8,32"}, [{"strides": "8,16"}]),
        ({"format": "yolov5", "input_size": "640x256"}, [{"input_size": "640"}]),
        (
            {"format": "config", "config": CONFIGS[1], "resize": "stretch"},
            [{"resize": "letterbox"}],
        ),
        (
            {"format": "config", "config": CONFIGS[2], "resize": "letterbox"},
            [{"resize": "stretch"}],
        ),
        ({"format": "yolov5", "k": 8}, [{"k": 6}, {"k": 9}]),
        ({"format": "darknet", "k": 2}, [{"k": 3}]),
        ({"format": "txt", "model": "ssd-mobilenet"}, [{"format": "tensorflow"}]),
    ],
)
def test_untrainable_options_raise_with_working_suggestions(options, expected):
    with pytest.raises(boxwright.OptionError) as caught:
        boxwright.fit_anchors(SIMILAR_SIZES, **options).render()
    assert caught.value.suggestions == expected
    assert boxwright.fit_anchors(SIMILAR_SIZES, **options | expected[0]).render()


@pytest.mark.filterwarnings("error:Glyph")
def test_plot_title_has_no_missing_glyphs():
    result = boxwright.fit_anchors(SIMILAR_SIZES)
    options = result.options.model_copy(update={"split": ["训练集 тест \U00013000"]})
    assert replace(result, options=options).render("png").startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("model", "k", "builder_name"),
    [
        ("faster-rcnn", 4, "fasterrcnn_resnet50_fpn_v2"),
        ("retinanet", 6, "retinanet_resnet50_fpn_v2"),
    ],
)
def test_torchvision_module_builds_trainable_model(model, k, builder_name):
    torch = pytest.importorskip("torch")
    detection = pytest.importorskip("torchvision.models.detection")
    result = boxwright.fit_anchors(
        SIMILAR_SIZES, model=model, k=k, input_size=128, num_classes=2, anchor_set="fitted"
    )
    build_model = execute_python(result.render("torchvision").decode())["build_model"]
    arguments = {"box_batch_size_per_image": 2} if model == "faster-rcnn" else {}
    network = build_model(getattr(detection, builder_name), weights_backbone=None, **arguments)
    target = {"boxes": torch.tensor([[8.0, 8, 80, 90]]), "labels": torch.tensor([2])}
    with torch.no_grad():
        losses = network([torch.rand(3, 128, 128)] * 2, [target] * 2)
    assert all(loss.isfinite() for loss in losses.values())
    generator = getattr(network, "rpn", network).anchor_generator
    corners = torch.cat(generator.cell_anchors).numpy()
    assert sorted((corners[:, 2:] - corners[:, :2]).tolist()) == sorted(result.anchors.tolist())
