import re

import pytest

from boxwright import InputError
from boxwright.models.box_coders import YoloCoder
from boxwright.models.configs import patch_config
from boxwright.models.export_settings import ExportSettings
from boxwright.models.matchers import Matcher
from boxwright.models.spec import FeatureLevel, ModelSpec
from tests.models.samples import (
    CFG,
    REGION,
    get_level_anchors,
    make_anchors,
    patch_text,
    read_text,
    replace_all,
    to_option_file,
)

DEFAULT_ANCHORS = "12,12, 20,36, 36,20, 60,60, 120,160, 280,240"


def make_network(layers, size=64):
    """Sections from `kind key=value ...`, separated by bars, and then a [yolo] layer."""
    sections = [f"net width={size} height={size}", *layers.split("|"), "conv", "yolo"]
    return "".join("\n".join([f"[{kind}]", *keys, ""]) for kind, *keys in map(str.split, sections))


def test_reader_builds_model_spec():
    assert read_text(CFG) == ModelSpec(
        name="mine",
        input_size=(416, 416),
        resize="stretch",
        metric="iou",
        levels=(FeatureLevel(16, (0, 1, 2), 1.05), FeatureLevel(32, (3, 4, 5), 1.05)),
        k=6,
        anchors=((12, 12), (20, 36), (36, 20), (60, 60), (120, 160), (280, 240)),
        matcher=Matcher("darknet"),
        box_coder=YoloCoder("exp"),
        num_classes=80,
        export=ExportSettings(coarse_first=True),
    )


def test_reader_takes_settings_per_layer():
    model = read_text(
        replace_all(
            CFG,
            ("height=416", "height = 320 # not square\nletter_box=1\nwidth=32"),
            ("mask = 0,1,2", "mask = 3, 1,2,\niou_thresh=.2\nscale_x_y=2\n;classes=1"),
        )
    )
    assert (model.input_size, model.resize, model.num_classes) == ((416, 320), "letterbox", 80)
    assert model.levels == (
        FeatureLevel(16, (3, 1, 2), 2, 0.2),
        FeatureLevel(32, (3, 4, 5), 1.05, 1),
    )


@pytest.mark.parametrize(
    ("layers", "stride"),
    [
        ("conv size=3 stride=2 pad=1", 2),
        ("conv size=3 stride=2 padding=1", 2),
        ("conv size=4 stride=4", 4),
        ("conv size=33", 2),  # no padding: 64 - 33 + 1 cells
        ("conv stride=2 stride_x=4 stride_y=4", 4),
        ("crnn stride=2 pad=1", 2),
        ("max size=2 stride=2|max size=2 stride=1|max size=13", 2),
        ("max stride=2 maxpool_depth=1", 1),
        ("local_avgpool stride=4", 4),
        ("conv stride=8|upsample", 4),
        ("upsample stride=-4", 4),
        ("reorg stride=4|reorg3d stride=2 reverse=1", 2),
        ("conv stride=2|conv stride=4|route layers=0", 2),
        ("conv stride=2|conv stride=4|conv|route layers=-1,-2", 8),
        ("conv stride=2|conv stride=4|shortcut from=-2", 8),
        ("conv stride=4|avgpool|conv|scale_channels from=-3|dropout", 4),
    ],
)
def test_reader_computes_strides(layers, stride):
    assert read_text(make_network(layers)).strides == (stride,)


def test_new_coords_selects_squared_sizes():
    text = replace_all(CFG, ("num=6", "num=6\nnew_coords=1"))
    assert read_text(text).box_coder == YoloCoder("squared")


def test_differing_heads_disable_decoding():
    assert (
        read_text(replace_all(CFG, ("mask = 0,1,2", "mask = 0,1,2\nnew_coords=1"))).box_coder
        is None
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (make_network("conv|attention"), "stride of layer 1 ([attention] on line 5) is unknown"),
        (
            make_network("conv|conv stride=2|route layers=0,1"),
            "layer 2 ([route] on line 7) joins maps",
        ),
        (make_network("conv|route layers=1"), "refers to layer 1; expected an earlier layer"),
        (make_network("conv|route layers=-2"), "refers to layer -2"),
        (make_network("conv|route"), "layer 1 ([route] on line 5) has no layers="),
        (make_network("conv stride=0"), "stride= of layer 0 ([convolutional] on line 4) has '0'"),
        (make_network("conv stride=1+1"), "has '1+1'; expected a number"),
        (make_network(f"conv stride={1:0200}"), "has '0000"),
        (
            make_network("conv size=99"),
            "layer 0 ([convolutional] on line 4) outputs a map of -34x-34",
        ),
        (make_network("conv stride_x=2"), "32x64 cells for 64x64 pixels"),
        (make_network("conv stride=8", size=60), "8x8 cells for 60x60 pixels"),
        (make_network("upsample"), "not an integer stride"),
        (make_network("conv|region"), "layer 1 ([region] on line 5) is not the only"),
        (replace_all(CFG, ("width=416", "")), "[net] on line 3 has no width="),
        (replace_all(CFG, ("[net]", "[yolo]")), "starts with [net]"),
        (replace_all(CFG, ("[yolo]", "[softmax]")), "no [yolo]"),
        (replace_all(CFG, ("280,240", "280")), "pairs of a width and a height"),
        (replace_all(CFG, ("280,240", "280,0")), "above 0"),
        (replace_all(CFG, ("60,60,", "60,60")), "has '60 120'"),
        (replace_all(CFG, ("num=6", "num=7")), "lists 6 anchors, and num= and mask= need 7"),
        (replace_all(CFG, ("num=6", "num=999999")), "the maximum is 64"),
    ],
)
def test_reader_errors_name_cause(text, message):
    with pytest.raises(InputError, match=f"^Config 'mine': .*{re.escape(message)}"):
        read_text(text)


def test_patch_changes_only_anchors_masks_classes_and_filters():
    assert patch_text(CFG, [[(1, 2)], [(30, 40), (50, 60)]], 3) == replace_all(
        CFG.replace("filters=255", "filters=16", 1),
        ("filters=255", "filters=8"),
        ("mask = 0,1,2", "mask = 0"),
        ("mask = 3,4,5", "mask = 1,2"),
        (DEFAULT_ANCHORS, "1,2, 30,40, 50,60"),
        ("classes=80", "classes=3"),
        ("num=6", "num=3"),
    )


def test_patch_preserves_formatting_of_equal_values():
    text = replace_all(CFG, ("20,36, ", "20, 36,   "), ("0,1,2", "0, 1, 2  # fine"))
    assert patch_text(text, get_level_anchors(read_text(text))) == text


def test_patch_corrects_stale_filters():
    text = replace_all(CFG, ("classes=80", "classes=2"))
    assert patch_text(text, get_level_anchors(read_text(text))) == replace_all(
        text, ("filters=255", "filters=21")
    )


def test_patch_inserts_missing_keys_and_updates_repeated_keys():
    text = "[net]\r\nwidth=8\r\nheight=8\r\n[conv]\r\n[yolo] # last\r\nnum=1\r\nnum=4"
    assert (read_text(text).anchors, read_text(text).k, read_text(text).num_classes) == ((), 1, 20)
    assert patch_text(text, [[(1, 2), (3, 4)]], 1) == (
        "[net]\r\nwidth=8\r\nheight=8\r\n[conv]\r\nfilters=12\r\n[yolo] # last\r\n"
        "anchors=1,2, 3,4\r\nclasses=1\r\nnum=2\r\nnum=2"
    )


def test_region_layer_stores_anchors_in_cells():
    model = read_text(REGION)
    assert (model.anchors, model.export.region_layer, model.box_coder) == (
        ((8, 20), (32, 48)),
        True,
        None,
    )
    assert patch_text(REGION, [[(1, 417)]], 2) == replace_all(
        REGION,
        ("0.5,1.25, 2,3", "0.0625,26.0625"),
        ("num=2", "num=1"),
        ("=50", "=7"),
        ("[region]", "[region]\nclasses=2"),
    )


def test_region_layer_supports_extra_coordinates():
    assert "filters=8\n" in patch_text(f"{REGION}coords=6", [[(1, 2)]], 1)


def test_equal_strides_sort_by_mask():
    text = replace_all(CFG, ("[upsample]\nstride=2", "[dropout]"), ("layers=-1,3", "layers=-1"))
    assert (read_text(text).strides, get_level_anchors(read_text(text))) == (
        (32, 32),
        get_level_anchors(read_text(CFG)),
    )


def test_gaussian_head_adds_four_channels():
    text = replace_all(CFG, ("[yolo]", "[Gaussian_yolo]"))
    assert read_text(text).box_coder is None
    assert patch_text(text, make_anchors(3, 3), 10).count("filters=57") == 2


def test_reader_merges_per_layer_anchor_lists():
    model = read_text(replace_all(CFG, ("mask = 0,1,2", "mask = 1,0\nanchors=1,2, 3,4\nnum=2")))
    assert get_level_anchors(model) == [[(3, 4), (1, 2)], [(60, 60), (120, 160), (280, 240)]]
    assert model.k == 5


def test_patch_corrects_stale_num():
    text = replace_all(CFG, ("num=6", "num=3"))
    assert get_level_anchors(read_text(text)) == get_level_anchors(read_text(CFG))
    assert patch_text(text, get_level_anchors(read_text(CFG))) == CFG


def test_differing_classes_require_num_classes():
    text = CFG.replace("classes=80", "classes=3", 1)
    assert read_text(text).num_classes is None
    assert read_text(patch_text(text, make_anchors(3, 3), 5)).num_classes == 5
    with pytest.raises(InputError, match="differ in classes="):
        patch_text(text, make_anchors(3, 3))


@pytest.mark.parametrize("line", ["counters_per_class=5,7", "tree=my.tree", "map=my.map"])
def test_class_tables_require_unchanged_class_count(line):
    text = replace_all(CFG, ("classes=80", f"classes=2\n{line}"))
    assert line in patch_text(text, make_anchors(3, 3), 2)
    with pytest.raises(
        InputError, match=f"{line.split('=')[0]}= of layer 12.*does not match classes=3"
    ):
        patch_text(text, make_anchors(3, 3), 3)


def test_patch_preserves_embedding_length_per_anchor():
    text = make_network("conv filters=24|conv") + "num=3\nembedding_layer=-3\n"
    assert "filters=16\n" in patch_text(text, make_anchors(2))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            replace_all(CFG, ("[yolo]\nmask = 0", "[dropout]\n[yolo]\nmask = 0")),
            "no filters= to set",
        ),
        (replace_all(CFG, ("filters=255", "filters=255\ngroups=5")), "does not divide"),
        (
            replace_all(
                CFG, ("linear\n\n[yolo]\nmask = 0", "linear\nshare_index=5\n[yolo]\nmask = 0")
            ),
            "shares",
        ),
    ],
)
def test_patch_rejects_unbuildable_filters(text, message):
    with pytest.raises(InputError, match=message):
        patch_text(text, make_anchors(2, 3), 1)


def test_patch_writes_input_size():
    assert patch_text(CFG, get_level_anchors(read_text(CFG)), input_size=(640, 384)) == replace_all(
        CFG, ("width=416", "width=640"), ("height=416", "height=384")
    )


def test_letterbox_patch_disables_mosaic():
    text = replace_all(CFG, ("[net]", "[net]\nmosaic=1"))
    anchors = get_level_anchors(read_text(text))
    assert patch_text(text, anchors) == text
    expected = replace_all(text, ("mosaic=1", "letter_box=1\nmosaic=0"))
    assert patch_text(text, anchors, resize="letterbox") == expected


def test_patch_raises_max_in_every_layer():
    anchors = get_level_anchors(read_text(CFG))
    assert patch_text(CFG, anchors, max_boxes_per_image=200) == CFG
    expected = replace_all(CFG, ("[yolo]", "[yolo]\nmax=201"))
    assert patch_text(CFG, anchors, max_boxes_per_image=201) == expected


def test_patch_preserves_overlapping_masks_of_current_anchors():
    text = replace_all(CFG, ("mask = 0,1,2", "mask = 1,2,3"))
    assert patch_config(to_option_file(text), read_text(text)).decode() == text


def test_unknown_layer_requires_strides():
    text = replace_all(CFG, ("[upsample]", "[carafe]"))
    with pytest.raises(InputError) as caught:
        read_text(text)
    assert caught.value.suggestions[0] == {"strides": "16,32"}
    assert read_text(text, 16, 32) == read_text(CFG)
