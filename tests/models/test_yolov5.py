import re

import pytest
import yaml

from boxwright import InputError
from boxwright.models.box_coders import YoloCoder
from boxwright.models.matchers import Matcher
from boxwright.models.spec import FeatureLevel
from tests.models.samples import (
    YAML,
    get_level_anchors,
    make_anchors,
    patch_text,
    read_text,
    replace_all,
)

DEFAULT_ANCHORS = [
    [(12, 12), (16, 28), (28, 16)],
    [(48, 48), (40, 90), (90, 40)],
    [(130, 130), (160, 260), (360, 300)],
]
ROWS = YAML[YAML.index("anchors:") : YAML.index("\nbackbone")]
DETECT = "[[10, 7, 4], 1, Detect, [nc, anchors]]"


def make_network(layers):
    head = "[[[-1], 1, Detect, [nc, anchors]]]"
    return f"nc: 1\nanchors: 1\ndepth_multiple: 0.5\nbackbone: [{layers}]\nhead: {head}"


def flatten_levels(anchors):
    return [[side for anchor in level for side in anchor] for level in anchors]


def test_reader_builds_model_spec():
    model = read_text(YAML)
    assert (model.input_size, model.resize, model.metric) == ((640, 640), "letterbox", "ratio")
    assert model.levels == (
        FeatureLevel(8, (0, 1, 2), 2),
        FeatureLevel(16, (3, 4, 5), 2),
        FeatureLevel(32, (6, 7, 8), 2),
    )
    assert (get_level_anchors(model), model.k, model.num_classes) == (DEFAULT_ANCHORS, 9, 80)
    assert (model.matcher, model.box_coder) == (Matcher("yolov5"), YoloCoder("squared"))


@pytest.mark.parametrize(("head", "expected"), [("Detect", False), ("IDetect", True)])
def test_yolov7_head_scores_single_class_by_objectness(head, expected):
    model = read_text(replace_all(YAML, ("Detect", head)))
    assert model.score_converter.single_class_uses_objectness is expected


@pytest.mark.parametrize(
    ("layers", "stride"),
    [
        ("[-1, 1, Conv, [64, 6, 2, 2]], [-1, 9, C3, [64, False]], [-1, 1, SPPF, [64, 5]]", 2),
        ("[-1, 1, Conv, [64, [1, 1]]], [-1, 1, ResXCSPB, [64]]", 1),
        ("[-1, 6, Conv, [64, 3, 2]]", 8),  # three times, at half depth
        ("[-1, 6, DownC, [64]]", 2),
        ("[-1, 1, Focus, [64, 3]], [-1, 1, Focus, [64, 3, 2]]", 8),
        ("[-1, 1, Stem, [64]], [-1, 1, ReOrg, []]", 8),
        ("[-1, 1, MP, []], [-1, 1, MP, [4]], [-1, 1, SP, [5]]", 8),
        ("[-1, 1, nn.MaxPool2d, [4]], [-1, 1, nn.MaxPool2d, [2, 1, 0]]", 4),
        ("[-1, 1, Contract, [8]], [-1, 1, Expand, []]", 4),
        ("[-1, 1, MP, [16]], [-1, 1, nn.Upsample, [None, 4, 'nearest']]", 4),
        ("[-1, 1, MP, [16]], [-1, 1, nn.ConvTranspose2d, [64, 2, 2]]", 8),
        ("[-1, 1, MP, []], [-1, 1, MP, []], [-2, 1, C3, [8]], [[-1, 0], 1, Concat, [1]]", 2),
    ],
)
def test_reader_computes_strides(layers, stride):
    assert read_text(make_network(layers)).strides == (stride,)


@pytest.mark.parametrize(("stride", "side"), [(32, 640), (64, 1280)])
def test_input_size_follows_coarsest_stride(stride, side):
    assert read_text(make_network(f"[-1, 1, MP, [{stride}]]")).input_size == (side, side)


def test_anchor_count_gives_no_baseline():
    text = replace_all(YAML, (ROWS, "anchors: 2 # evolve them\n"))
    assert (read_text(text).k, read_text(text).anchors) == (6, ())
    assert patch_text(text, make_anchors(1, 1, 1)) == replace_all(
        text, ("anchors: 2", "anchors: [[1, 11], [51, 61], [101, 111]]")
    )


def test_reader_ignores_auxiliary_heads():
    text = replace_all(YAML, (DETECT, "[[10, 7, 4, 2, 3, 4], 1, IAuxDetect, [nc, anchors]]"))
    assert read_text(text).levels == read_text(YAML).levels


def test_segmentation_head_disables_decoding():
    model = read_text(
        replace_all(YAML, ("Detect, [nc, anchors]", "Segment, [nc, anchors, 32, 256]"))
    )
    assert (get_level_anchors(model), model.box_coder) == (DEFAULT_ANCHORS, None)


def test_rows_follow_detect_input_order():
    text = replace_all(YAML, ("[10, 7, 4]", "[7, 4, 10]"))
    new = make_anchors(3, 3, 3)
    assert yaml.safe_load(patch_text(text, new))["anchors"] == flatten_levels([*new[1:], new[0]])
    assert get_level_anchors(read_text(patch_text(text, new))) == new


def test_reader_reverses_rows_like_check_anchor_order():
    model = read_text(replace_all(YAML, ("[10, 7, 4]", "[4, 7, 10]")))
    assert (get_level_anchors(model), model.strides, model.export.coarse_first) == (
        DEFAULT_ANCHORS,
        (8, 16, 32),
        True,
    )


def test_patch_changes_only_anchors_and_classes():
    assert patch_text(YAML, make_anchors(2, 2, 2), 3) == replace_all(
        YAML,
        ("nc: 80", "nc: 3"),
        ("12, 12, 16, 28, 28, 16", "1, 11, 2, 12"),
        ("48, 48, 40, 90, 90, 40", "51, 61, 52, 62"),
        ("130, 130, 160, 260, 360, 300", "101, 111, 102, 112"),
    )


def test_patch_preserves_formatting_of_equal_values():
    text = replace_all(YAML, ("12, 12, 16, 28,", "12,12,  # tiny\n     16,28,"))
    assert patch_text(text, DEFAULT_ANCHORS) == text


@pytest.mark.parametrize("count", [1, 3, 5])
@pytest.mark.parametrize("flow", [None, False, True])
def test_patch_supports_flow_and_block_lists(flow, count):
    document, new = yaml.safe_load(YAML), make_anchors(count, count, count)
    text = yaml.safe_dump(document, default_flow_style=flow)
    assert yaml.safe_load(patch_text(text, new, 2)) == document | {
        "nc": 2,
        "anchors": flatten_levels(new),
    }


def test_inline_head_arguments_override_settings():
    text = replace_all(YAML, ("[nc, anchors]", "[4, [[1, 2], [3, 4], [5, 6]]]"))
    assert (read_text(text).num_classes, read_text(text).anchors) == (4, ((1, 2), (3, 4), (5, 6)))
    assert patch_text(text, make_anchors(1, 1, 1), 7) == replace_all(
        YAML, ("nc: 80", "nc: 7"), ("[nc, anchors]", "[7, [[1, 11], [51, 61], [101, 111]]]")
    )


def test_patch_rejects_aliased_scalar():
    text = replace_all(
        YAML, ("nc: 80", "nc: &n 80"), ("[128, 3, 1]", "&a [9, 3]"), ("[64, 3, 1]", "*a")
    )
    assert read_text(text) == read_text(YAML)
    assert patch_text(text, DEFAULT_ANCHORS) == text
    with pytest.raises(InputError, match="line 2 has a YAML anchor"):
        patch_text(text, DEFAULT_ANCHORS, 3)


def test_patch_rejects_aliased_row():
    text = replace_all(YAML, (ROWS, "anchors: [&row [1, 2], *row, [5, 6]]\n"))
    with pytest.raises(InputError, match="line 5 has a YAML anchor"):
        patch_text(text, make_anchors(1, 1, 1))


def test_patch_preserves_fractional_sides():
    new = [[(1.5, 2.25)], [(30, 40.0)], [(50, 60)]]
    assert get_level_anchors(read_text(patch_text(YAML, new))) == new


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            replace_all(YAML, ("[-1, 3]", "[-1, 2]")),
            "layer 6 ('Concat' on line 19) joins maps whose strides differ",
        ),
        (replace_all(YAML, ("[10, 7, 4]", "[11, 7, 4]")), "refers to layer 11"),
        (replace_all(YAML, ("[10, 7, 4]", "[10, 7]")), "must be 2 lists of one length"),
        (replace_all(YAML, (", 360, 300]", "]")), "must be 3 lists of one length"),
        (replace_all(YAML, (", 300]", "]")), "anchors on line 8 must be pairs"),
        (replace_all(YAML, ("[nc, anchors]", "[nc]")), "such as YOLOv8"),
        (
            replace_all(YAML, ("[None, 2,", "[40, None,")),
            "layer 5 ('nn.Upsample' on line 18) has a fixed",
        ),
        (replace_all(YAML, ("[32, 3, 2]", "[32, 3, 1+1]")), "has '1+1'; expected a number"),
        (replace_all(YAML, ("1, Conv, [32", "Conv, [32")), "layer 1, on line 12, is not [from,"),
        (replace_all(YAML, ("nc: 80", "nc: eighty")), "nc: has 'eighty'"),
        (replace_all(YAML, ("nc: 80", "")), "it has no nc:"),
        (replace_all(YAML, (ROWS, "anchors: 999999\n")), "the maximum is 64"),
        (replace_all(YAML, ("[16, 3, 2]]", "[16, 3, 2]")), "not valid YAML on line 12"),
        (make_network("[-1, 1, Expand, []]"), "give the strides 1/2"),
        (make_network("[-1, 999999, MP, []]"), "a stride beyond 4096"),
        ("path: data\nnames: [cat]", "no backbone: list"),
        ("", "no backbone: list"),
    ],
)
def test_reader_errors_name_cause(text, message):
    with pytest.raises(InputError, match=f"^Config 'mine': .*{re.escape(message)}"):
        read_text(text)
