"""Small configs, and short ways to read and patch them."""

from dataclasses import replace

from boxwright.models.configs import patch_config, read_config
from boxwright.models.spec import build_consecutive_masks
from boxwright.options import OptionFile
from tests.conftest import ROOT

CFG = (ROOT / "examples/model.cfg").read_text()  # strides 32 and then 16
YAML = (ROOT / "examples/model.yaml").read_text()  # strides 8, 16 and 32
PIPELINE = (ROOT / "examples/model.config").read_text()
REGION = """[net]
width=64
height=32
[conv]
stride=16
filters=50
[region]
anchors = 0.5,1.25, 2,3
num=2
"""


def to_option_file(content):
    return OptionFile("mine", content.encode() if isinstance(content, str) else content)


def read_text(content, *strides):
    return read_config(to_option_file(content), strides)


def patch_bytes(content, anchors, num_classes=None, max_boxes_per_image=0, **changes):
    """Patch a config with `anchors`, one list for each level."""
    model = read_text(content)
    masks = build_consecutive_masks([len(level) for level in anchors])
    model = replace(
        model,
        anchors=tuple(anchor for level in anchors for anchor in level),
        levels=tuple(replace(level, mask=m) for level, m in zip(model.levels, masks, strict=True)),
        num_classes=num_classes,
        **changes,
    )
    return patch_config(to_option_file(content), model, max_boxes_per_image)


def patch_text(*arguments, **changes):
    return patch_bytes(*arguments, **changes).decode()


def get_level_anchors(model):
    return [[model.anchors[row] for row in level.mask] for level in model.levels]


def make_anchors(*counts):
    """Make `counts[level]` anchors for each level, in ascending size."""
    return [
        [(50 * level + row + 1, 50 * level + row + 11) for row in range(count)]
        for level, count in enumerate(counts)
    ]


def replace_all(text, *pairs):
    """`text` with each (old, new) replaced everywhere. Every `old` must occur."""
    for old, new in pairs:
        assert old in text, old
        text = text.replace(old, new)
    return text
