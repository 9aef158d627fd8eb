"""Encodings, pathological files and fuzzing, for every config format."""

import codecs
import random
from contextlib import suppress

import pytest
import yaml

from boxwright import InputError
from boxwright.models.configs import detect_config_kind, patch_config
from tests.fuzzing import mutate_bytes
from tests.models.samples import (
    CFG,
    PIPELINE,
    REGION,
    YAML,
    get_level_anchors,
    make_anchors,
    patch_bytes,
    patch_text,
    read_text,
    replace_all,
    to_option_file,
)

SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "byte order mark": lambda text: text.encode("utf-8-sig"),
    "mark, then a key": lambda text: text.partition("\n")[2].lstrip().encode("utf-8-sig"),
    "utf-16-le": lambda text: codecs.BOM_UTF16_LE + f"# 🚀\n{text}".encode("utf-16-le"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "emoji": lambda text: text.replace("\n", " # 🚀\u2028é\n").encode(),
    "gbk": lambda text: text.replace("\n", " # 类别数\n").encode("gbk"),
    "trailing spaces": lambda text: text.replace("\n", "  \n").encode(),
    "no last newline": lambda text: text.rstrip().encode(),
}


def test_detect_config_kind_uses_content():
    kinds = [detect_config_kind(to_option_file(text)) for text in (CFG, REGION, YAML, PIPELINE)]
    assert kinds == ["darknet", "darknet", "yolov5", "tensorflow"]


@pytest.mark.parametrize("text", [CFG, YAML, PIPELINE], ids=["cfg", "yaml", "pipeline"])
@pytest.mark.parametrize("form", ["crlf", "cr", "byte order mark", "utf-16-be"])
def test_patch_replaces_its_earlier_comment(text, form):
    content = SAVED_AS[form](text)
    for comment in ("first", "second"):
        content = patch_config(to_option_file(content), read_text(text), comment=comment)
        assert content == SAVED_AS[form](f"# Anchors by Boxwright: {comment}\n{text}")


@pytest.mark.parametrize("text", [CFG, YAML], ids=["cfg", "yaml"])
@pytest.mark.parametrize("form", SAVED_AS)
def test_patch_preserves_encoding_and_line_endings(text, form):
    save, anchors = SAVED_AS[form], make_anchors(*[4] * len(read_text(text).levels))
    assert read_text(save(text)) == read_text(text)
    assert patch_bytes(save(text), anchors, 3) == save(patch_text(text, anchors, 3))


def test_reader_evaluates_no_code(tmp_path):
    trace = tmp_path / "trace"
    code = f"open('{trace}', 'w')"
    text = replace_all(YAML, ("nearest]", f'"{code}"]'))
    text += f'activation: "{code}"\nextra: !!python/object/apply:open ["{trace}", w]\n'
    assert read_text(text) == read_text(YAML) and not trace.exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(99)),
            "more than",
        ),
        ("a: &a [*a]", "no earlier value"),
        ("a: " + "[" * 500_000, "nest"),
        ("a: " + "[" * 30 + "]" * 30, "nested more than 20 deep"),
        ("[net]\nwidth=8\nheight=8\n" + "[upsample]\n" * 9000 + "[yolo]", "outputs a map"),
        ("[net]\nwidth=8\nheight=8\n" + "[yolo]\n" * 9000, "the maximum is 64"),
        (codecs.BOM_UTF16_LE + b"a\0b", "UTF-16"),
    ],
    ids=["doubling aliases", "cycle", "nesting", "depth", "upsampling", "levels", "truncated"],
)
def test_reader_rejects_pathological_files(text, message):
    with pytest.raises(InputError, match=message):
        read_text(text)


def fuzz_sample(sample, seed):
    """Check that a patched mutation reads back with the new values; return whether it was valid."""
    rng = random.Random(seed)
    content, result = mutate_bytes(sample.encode(), rng), None
    with suppress(InputError):
        model = read_text(content)
        anchors = make_anchors(*[rng.randint(1, 4)] * len(model.levels))
        result = patch_bytes(content, anchors, 7)
    if result:
        again = read_text(result)
        assert (get_level_anchors(again), again.strides, again.num_classes) == (
            anchors,
            model.strides,
            7,
        )
    return bool(result)


FUZZED = {"cfg": CFG, "region": REGION, "yaml": YAML, "block": yaml.dump(yaml.safe_load(YAML))}


@pytest.mark.parametrize("name", FUZZED)
def test_mutated_files_round_trip_or_raise(name):
    assert sum(fuzz_sample(FUZZED[name], seed) for seed in range(600)) > 30
