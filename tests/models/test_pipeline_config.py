import random
import re
from contextlib import suppress
from dataclasses import replace

import pytest

from boxwright import InputError
from boxwright.models.anchor_generators import (
    SSD_MOBILENET_GENERATOR,
    MultiscaleGenerator,
    SsdGenerator,
)
from boxwright.models.box_coders import DeltaCoder
from boxwright.models.configs import patch_config
from boxwright.models.matchers import Matcher
from tests.fuzzing import mutate_bytes
from tests.models.samples import PIPELINE, read_text, replace_all, to_option_file

SSD_BLOCK = re.search(r"ssd_anchor_generator {.*?}", PIPELINE, re.DOTALL)[0]
FPN = replace_all(
    PIPELINE,
    (SSD_BLOCK, "multiscale_anchor_generator <max_level: 6, aspect_ratios: [1, # 7\n 2.0f];>"),
    (
        "fixed_shape_resizer { height: 300 width: 300 }",
        "keep_aspect_ratio_resizer {min_dimension:512 max_dimension:512 pad_to_max_dimension:True}",
    ),
)
NEW_GENERATOR = SsdGenerator((0.1, 0.2, 0.3, 0.4, 0.5, 0.7), (1, 4))


def patch_pipeline(content, generator, max_boxes_per_image=0, **changes):
    model = replace(read_text(content), **changes).replace_generator(generator)
    return patch_config(to_option_file(content), model, max_boxes_per_image)


def test_reader_builds_ssd_model():
    model = read_text(PIPELINE)
    assert (model.anchor_generator, model.matcher) == (SSD_MOBILENET_GENERATOR, Matcher("argmax"))
    assert (model.input_size, model.resize, model.num_classes) == ((300, 300), "stretch", 90)
    assert model.strides == (16, 32, 64, 128, 256, 512)
    assert model.box_coder == DeltaCoder((10, 10, 5, 5), "yx")
    assert model.score_converter.background == "first"


def test_reader_builds_multiscale_model_from_alternative_syntax():
    model = read_text(FPN)
    assert model.anchor_generator == MultiscaleGenerator(3, 6, 4, 2, (1, 2))
    assert (model.input_size, model.resize) == ((512, 512), "letterbox")
    assert model.strides == (8, 16, 32, 64)


def test_matcher_defaults_to_no_forced_match():
    text = replace_all(PIPELINE, ("force_match_for_each_row: true", ""), ("old: 0.5", "old: 0.6"))
    matcher = read_text(text).matcher
    assert matcher.positive_iou == 0.6 and matcher.min_forced_iou > 1


def test_unknown_feature_extractor_requires_strides():
    text = replace_all(PIPELINE, ("mobilenet_v2_keras", "inception_v3"))
    with pytest.raises(InputError) as caught:
        read_text(text)
    assert {"strides": "8,16,32,64,128,256"} in caught.value.suggestions
    assert read_text(text, 8, 16, 32, 64, 128, 256).strides[0] == 8


def test_patch_changes_only_anchor_fields_classes_size_and_box_limit():
    text = replace_all(PIPELINE, ("aspect_ratios: 3.0", "# wide\n        aspect_ratios: 3.0"))
    content = patch_pipeline(text, NEW_GENERATOR, 150, num_classes=3, input_size=(320, 240))
    assert content.decode() == replace_all(
        PIPELINE,
        ("num_classes: 90", "num_classes: 3"),
        ("height: 300 width: 300", "height: 240 width: 320"),
        ("reader: {", "reader: {\n  max_number_of_boxes: 150"),
        (
            SSD_BLOCK,
            """ssd_anchor_generator {
        scales: [0.1, 0.2, 0.3, 0.4, 0.5, 0.7]
        num_layers: 6
        aspect_ratios: [1, 4]
        # wide
      }""",
        ),
    )


def test_patch_rejects_generator_with_other_levels():
    with pytest.raises(InputError, match="other levels than its ssd_anchor_generator"):
        patch_pipeline(PIPELINE, MultiscaleGenerator(4, 9, 4, 2, (1,)))


def test_patch_preserves_equal_values():
    assert patch_pipeline(PIPELINE, SSD_MOBILENET_GENERATOR, 100).decode() == PIPELINE


@pytest.mark.parametrize("template", ["{} # note\n", "{}# note\r\n", "{} ", "{},\n"])
def test_patch_round_trips_any_field_separator(template):
    fields = SSD_BLOCK.splitlines()[1:-1]
    block = "ssd_anchor_generator {" + "".join(template.format(line.strip()) for line in fields)
    text = replace_all(PIPELINE, (SSD_BLOCK, f"{block}}}"))
    content = patch_pipeline(text, NEW_GENERATOR)
    assert read_text(content).anchor_generator == NEW_GENERATOR
    assert content.count(b"# note") == text.count("# note")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  ssd {", "  faster_rcnn {", "model has 'faster_rcnn'; expected ssd"),
        ("ssd_anchor_", "grid_anchor_", "expected ssd_anchor_generator or multiscale"),
        ("num_layers: 6", "num_layers: 6 height_stride: 16", "height_stride is not supported"),
        ("num_layers: 6", "num_layers: 99999", "ssd_anchor_generator is invalid"),
        ("min_scale: 0.2", "scales: [0.1, 0.2]", "2 scales for 6 layers"),
        ("ratios: 0.5", "ratios: -1", "is invalid: aspect_ratios"),
        ("fixed_shape", "keep_aspect_ratio", "no fixed input size"),
        ("num_classes: 90", "num_classes = 90", "text format from line 4"),
        ("  }\n}", "}", "braces are unbalanced"),
    ],
)
def test_reader_errors_name_cause(old, new, message):
    with pytest.raises(InputError, match=message):
        read_text(replace_all(PIPELINE, (old, new)))


def test_mutated_pipeline_round_trips_or_raises():
    valid_count = 0
    for seed in range(400):
        content, patched = mutate_bytes(PIPELINE.encode(), random.Random(seed)), None
        with suppress(InputError):
            if len(read_text(content).levels) == 6:
                patched = patch_pipeline(content, NEW_GENERATOR)
        if patched:
            assert read_text(patched).anchor_generator == NEW_GENERATOR
            valid_count += 1
    assert valid_count > 10
