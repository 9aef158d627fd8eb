"""The strides of model yamls that contain modules of their authors' own."""

import re

import pytest

from boxwright import InputError
from tests.models.samples import YAML, get_level_anchors, read_text, replace_all

STAGE_1, STAGE_3 = "Conv, [32, 3, 2]", "Conv, [128, 3, 2]"
HEAD = "[[10, 7, 4], 1, Detect, [nc, anchors]]"


def get_suggested_strides(text, *strides):
    with pytest.raises(InputError) as caught:
        read_text(text, *strides)
    assert caught.value.option_names == ["strides"]
    return [suggestion["strides"] for suggestion in caught.value.suggestions]


@pytest.mark.parametrize(
    "replacements",
    [
        [("Conv, [128, 3, 1]", "CBAM, [128]")],
        [("Conv, [64, 3, 1]", "SimAM, []")],  # no join follows it
        [("Concat", "BiFPN_Add2")],
        [("nn.Upsample, [None, 2, nearest]", "CARAFE, [3, 5]")],
        [(STAGE_3, "Mystery, [128]")],  # the joins prove that it downsamples
        [("Detect", "ASFF_Detect")],
        [("Detect, [nc, anchors]", "Decoupled, [1.0, nc, anchors]")],
    ],
)
def test_reader_infers_determined_strides(replacements):
    model = read_text(replace_all(YAML, *replacements))
    assert model.strides == (8, 16, 32)
    assert (get_level_anchors(model), model.num_classes) == (get_level_anchors(read_text(YAML)), 80)


@pytest.mark.parametrize(
    "replacements",
    [
        [(STAGE_1, "Conv_CBAM, [32, 3, 2]")],
        [(STAGE_1, "ADown, [32]")],
        [(STAGE_1, "Mystery, [32]")],  # as the identity, it would give 4, 8, 16
        [(STAGE_1, "GhostBottleneck, [32, 64, 3, 2]"), (STAGE_3, "GhostBottleneck, [9, 9, 3, 2]")],
        [("Conv, [16, 3, 2]", "StemBlock, [16, 3, 2]"), (STAGE_1, "Conv, [32, 3, 1]")],
        [("Conv, [16, 3, 2]", "timm_resnet, []"), ("[10, 7, 4]", "[14, 11, 8]")],
        [(HEAD, "[[2, 10, 7, 4, 4], 1, TSCODE_Detect, [nc, anchors]]")],
    ],
)
def test_reader_requires_undetermined_strides(replacements):
    text = replace_all(YAML, *replacements)
    assert "8,16,32" in get_suggested_strides(text)[:2]
    assert read_text(text, 8, 16, 32).levels == read_text(YAML).levels


def test_first_suggestion_follows_stride_arguments():
    text = replace_all(YAML, ("Conv, [16, 3, 2]", "CBH, [16, 3, 2]"), (STAGE_1, "Conv, [32, 3, 1]"))
    assert get_suggested_strides(text)[0] == "4,8,16"


def test_strides_option_follows_head_input_order():
    text = replace_all(YAML, (STAGE_1, "ADown, [32]"), ("[10, 7, 4]", "[7, 4, 10]"))
    expected = read_text(replace_all(YAML, ("[10, 7, 4]", "[7, 4, 10]")))
    assert read_text(text, 8, 16, 32) == expected


def test_strides_option_replaces_computed_strides():
    assert read_text(YAML, 4, 8, 16).strides == (4, 8, 16)
    assert get_suggested_strides(YAML, 8, 16)[0] == "8,16,32"


def test_unknown_head_with_anchor_count_requires_strides():
    text = replace_all(YAML, (HEAD, "[[1, 10, 7, 4], 1, FusingDetect, [nc, anchors]]"))
    text = re.sub(r"anchors:\n(  -.*\n)+", "anchors: 3\n", text)
    assert {"4,8,16,32", "8,16,32"} < set(get_suggested_strides(text))
    assert read_text(text, 8, 16, 32).k == 9


def test_unknown_head_disables_decoding():
    assert read_text(replace_all(YAML, ("Detect", "Detect_OBB"))).box_coder is None
