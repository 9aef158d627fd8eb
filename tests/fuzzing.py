"""Mutation fuzzing of every parser: mutated bytes give a result or a `BoxwrightError`.

The tests run a few seeded rounds. For longer: python -m tests.fuzzing SECONDS [TARGET...]
"""

import gzip
import json
import random
import re
import sys
import time
import warnings
import zipfile

import numpy as np
import safetensors.numpy

import boxwright
from boxwright.anchors.input_boxes import convert_table_boxes
from boxwright.anchors.options import AnchorOptions
from boxwright.decoding.options import DecodeOptions
from boxwright.limits import Limits
from boxwright.service.routes.inference_adapter import decode_inference_request
from boxwright.tensors.payloads import read_payloads
from tests.helpers import encode_npy, encode_npz, make_image, make_voc_xml, read_annotations
from tests.reference import datasets
from tests.reference.datasets import Link
from tests.reference.encoding import encode_heatmaps

TOKENS = [
    *b"-1 0 1e308 -1e308 1e-320 1e999 nan NaN -Infinity 99999999999999999999999".split(),
    *b"0.5 1,5 null true \xff\xff\xff\xff \xef\xbb\xbf \xd9\xa3".split(),
    *b'[] {} [[]] "" "\\ud800" &#xD800; &#31; <a/> <!-- %FF'.split(),
    *(b"", b"\0", b"\n", b"\r", b'"', b",", b";", b"\0\0\0\0"),
]  # fmt: skip
VALUE = re.compile(rb'-?[\d.]+|"[^"]*"|\[[^\[\]]*\]|<(\w+)>[^<]*</\1>|\w+')


def mutate_bytes(data, rng):
    for _ in range(rng.choice([1, 1, 2, 3, 6])):
        start = rng.randrange(len(data) + 1)
        end, choice = start + rng.choice([0, 1, 1, 2, 4, 30]), rng.random()
        if choice < 0.5 and (value := VALUE.search(data, start)):
            (start, end), patch = value.span(), rng.choice(TOKENS)
        elif choice < 0.8:
            patch = rng.choice(
                [rng.randbytes(end - start), b"\xff" * (end - start), bytes(end - start)]
            )
        elif choice < 0.95:
            patch = rng.choice([rng.choice(TOKENS), data[rng.randrange(len(data) + 1) :][:60]])
        else:
            end, patch = len(data), b""
        data = data[:start] + patch + data[end:]
    return data


def check_dataset(data, rng):
    resize = rng.choice(["stretch", "letterbox", "none"])
    choice = {
        "split": rng.choice([None, None, "train", "all"]),
        "yolo_rows": rng.choice([None, None, "box", "polygon"]),
        "image_size": rng.choice([None, (90, 70)]),
    }
    dataset = read_annotations(data, resize, **choice)
    sizes = convert_table_boxes(dataset.table, (416, 416), resize).sizes
    assert np.isfinite(sizes).all() and (sizes > 0).all()
    json.dumps(
        [dataset.table.labels, list(map(str, dataset.warnings))], ensure_ascii=False
    ).encode()
    if rng.random() < 0.01:
        boxwright.fit_anchors(sizes.T, k=rng.randint(1, 3)).render()


def make_file_target(files):
    def generate_case(rng):
        name = rng.choice(list(files))
        mutated = files | {name: mutate_bytes(datasets.to_bytes(files[name]), rng)}
        return datasets.pack_zip(mutated, zipfile.ZIP_STORED), check_dataset

    return generate_case


def make_sample_target(samples, use):
    return lambda rng: (mutate_bytes(rng.choice(samples), rng), use)


def check_decoding(data, rng):
    files = [(f"{name}.npy", encode_npy(tensor)) for name, tensor in list(TENSORS.items())[1:]]
    files = [("heatmap_tl.npy", data), *files * data.startswith(b"\x93")]
    tensors = read_payloads([(name, memoryview(item)) for name, item in files], Limits())
    result = boxwright.decode(tensors, nms=rng.choice(["none", "gaussian"]))
    for image in result.images:
        assert np.isfinite(image.xyxy).all() and (image.xyxy[:, 2:] >= image.xyxy[:, :2]).all()
        assert ((image.confidence >= 0) & (image.confidence <= 1)).all()
        assert (np.diff(image.confidence) <= 0).all()
    rendered_images = json.loads(result.render())["images"]
    assert [len(image["detections"]) for image in rendered_images] == list(map(len, result.images))


def run_inference(data, rng):
    length = data.find(b"\0") if b"\0" in data else None
    decode_inference_request("cornernet", memoryview(data), length, Limits(), lambda: None)


def parse_options(data, rng):
    pairs = (pair.partition("=") for pair in data.decode(errors="replace").split("&"))
    values = {name: value for name, _, value in pairs}
    if "top_k" in values:
        boxwright.decode(TENSORS, **DecodeOptions.parse_values(values).model_dump()).render()
    else:
        AnchorOptions.parse_values(values)


def make_inference_request(binary):
    inputs = [
        {"name": name, "datatype": "FP32", "shape": tensor.shape}
        | (
            {"parameters": {"binary_data_size": tensor.nbytes}}
            if binary
            else {"data": tensor.ravel().tolist()}
        )
        for name, tensor in sorted(TENSORS.items(), reverse=True)
    ]
    request = {
        "id": "a",
        "parameters": {"top_k": 5, "nms": "hard"},
        "inputs": inputs,
        "outputs": [{"name": "boxes"}],
    }
    return (
        json.dumps(request).encode()
        + b"".join(TENSORS[item["name"]].tobytes() for item in inputs) * binary
    )


SAMPLE_IMAGES = datasets.make_random_dataset(0, 2)
TENSORS = encode_heatmaps("cornernet", [(0.5, 0.5, 2.5, 3, 0)], 1, (3, 4))
LISTS = {"ImageSets/Main/train.txt": "img000000\nimg000001 -1\n"}
ODD_VOC = '<?xml version="1.0" encoding="GBK"?>' + make_voc_xml(
    "<robndbox><cx>50</cx><cy>40</cy><w>40</w><h>10</h><angle>1</angle></robndbox>",
    "<polygon><x1>5</x1><y1>30</y1><x2>25</x2><y2>10</y2></polygon>",
    "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
    "<attributes><attribute><name>rotation</name><value>30</value></attribute></attributes>",
    name="%C3%A8",
)
ODD_CVAT = """<annotations><image name="a" subset="train" width="90" height="80">
    <polygon label="a" points="5,30;25,10"/>
    <ellipse label="a" cx="5" cy="4" rx="2" ry="1" rotation="9"/>
    <mask label="a" left="1" top="2" width="3" height="4"/></image></annotations>"""
ODD_COCO = """{"images": [{"id": 1, "width": 9, "height": 9}, {"id": 2}],
    "annotations": [{"image_id": 1, "segmentation": [[1, 2, 5, 6]], "ignore": 0},
    {"image_id": 2, "bbox": [1, 1, 2, 2], "bbox_mode": 0, "attributes": {"rotation": 9}}],
    "categories": [{"id": 1, "name": "a", "supercategory": "b"}]}"""
ODD_LABELME = (
    '{"shapes": [{"points": [[5, 4], [6, 5]], "shape_type": "circle"}, '
    '{"points": [[1, 2]], "group_id": 1}, {"points": [[3, 4]], "group_id": 1}], '
    '"imageData": "Qk0AAAAA"}'
)
ODD_YOLO = {
    "p.txt": "0 .1 .2 .5 .3 .3 .6\n1 .3 .4 .4 .4 .2 .3 2\n",
    "data.yaml": "names: [a, b]\nkpt_shape: [1, 3]",
}
IMAGES = {
    f"{kind}.{kind}": make_image((9, 7), kind) for kind in ("png", "bmp", "gif", "tiff", "webp")
}
IMAGES["a.jpg"] = make_image((9, 7), orientation=6)
UNSIZED = {f"{name.split('.')[0]}.xml": make_voc_xml((1, 1, 5, 5), size=None) for name in IMAGES}
ARCHIVED = {"a.xml": UNSIZED["a.xml"], "png.xml": UNSIZED["a.xml"], "png.png": IMAGES["png.png"]}
TARS = [datasets.pack_tar(ARCHIVED | {f"{'é' * 60}.txt": ""}, "w").rstrip(b"\0") + bytes(1536)]
DESCRIBED = {
    "data.yaml": "path: ../set\ntrain: [images/a, b.txt]\nval: /c/images/c\nnc: 2\nnames: {0: x}",
    "obj.data": "classes = 2\ntrain = data/b.txt\nvalid = c.list\nnames = data/obj.names\n",
    "obj.names": "x\ny",
    "b.txt": "./images/b/1.jpg\nD:\\images\\b\\2 a.jpg\n",
    "c.list": "images/c/1.jpg 1\n",
} | {f"labels/{name}/1.txt": f"{row} .5 .5 .2 .2" for row, name in enumerate("abc")}
LINKED = {"all/a.txt": "0 .5 .5 .2 .2", "train": Link("all"), "val/é.txt": Link("../train/a.txt")}
LINKED_TAR = datasets.pack_tar(LINKED, "w").rstrip(b"\0") + bytes(1536)
SINGLE_FILES = [
    list(write(SAMPLE_IMAGES).values())[-1].encode()
    for write in (datasets.WRITERS | datasets.UNSIZED_WRITERS).values()
]

TARGETS = {
    "voc": make_file_target(datasets.to_voc(SAMPLE_IMAGES) | LISTS | {"odd.xml": ODD_VOC}),
    "coco": make_file_target(
        datasets.to_coco(SAMPLE_IMAGES) | {"train.json": ODD_COCO, "val.json": ODD_COCO}
    ),
    "yolo": make_file_target(datasets.to_yolo(SAMPLE_IMAGES) | LISTS | ODD_YOLO),
    "yolo-without-yaml": make_file_target({"p.txt": ODD_YOLO["p.txt"] * 2, "classes.txt": "a\nb"}),
    "csv": make_file_target(
        datasets.to_csv(SAMPLE_IMAGES) | datasets.to_open_images(SAMPLE_IMAGES)
    ),
    "bare-csv": make_file_target(datasets.to_headerless_csv(SAMPLE_IMAGES)),
    "lines": make_file_target(datasets.to_lines(SAMPLE_IMAGES, "train.txt")),
    "lines-with-sizes": make_file_target(datasets.to_lines_with_sizes(SAMPLE_IMAGES)),
    "kitti": make_file_target(datasets.to_kitti(SAMPLE_IMAGES)),
    "descriptions": make_file_target(DESCRIBED),
    "links": make_sample_target(
        [datasets.pack_zip(LINKED, zipfile.ZIP_STORED), LINKED_TAR], check_dataset
    ),
    "one-file": make_sample_target(SINGLE_FILES, check_dataset),
    "cvat": make_file_target(datasets.to_cvat(SAMPLE_IMAGES) | {"odd.xml": ODD_CVAT}),
    "labelme": make_file_target(datasets.to_labelme(SAMPLE_IMAGES) | {"odd.json": ODD_LABELME}),
    "images": make_file_target(IMAGES | UNSIZED),
    "zip": make_sample_target(
        [datasets.pack_zip(ARCHIVED, method) for method in (0, 8, 12, 14)], check_dataset
    ),
    "tar": make_sample_target([*TARS, gzip.compress(TARS[0], mtime=0)], check_dataset),
    "npy": make_sample_target(
        [encode_npy(TENSORS["heatmap_tl"]), encode_npz(TENSORS)], check_decoding
    ),
    "safetensors": make_sample_target([safetensors.numpy.save(TENSORS)], check_decoding),
    "json": make_sample_target(
        [json.dumps({name: t.tolist() for name, t in TENSORS.items()}).encode()], check_decoding
    ),
    "inference": make_sample_target(
        [make_inference_request(True), make_inference_request(False)], run_inference
    ),
    "options": make_sample_target(
        [
            b"top_k=5&image_size=64x48&resize=letterbox&input_size=32&labels=a&format=coco&image_ids=1"
            b"&category_ids=3&nms=gaussian&sigma=0.5&kernel=3",
            b'k=3&compare=10,13, 16,30&input_size=416x320&classes=a,"b,c"&attach=txt&seed=1',
        ],
        parse_options,
    ),
}


def check_error(error):
    """An error is an input or option error, is serializable, and names existing options."""
    assert isinstance(error, boxwright.InputError | boxwright.OptionError | boxwright.LimitError)
    assert re.fullmatch("[a-z_]+", error.code) and error.detail
    json.dumps([error.detail, error.suggestions], ensure_ascii=False, allow_nan=False).encode()
    if error.code != "unknown_option":
        option_names = AnchorOptions.model_fields.keys() | DecodeOptions.model_fields.keys()
        assert set(error.option_names).union(*error.suggestions) <= option_names


def run_fuzz_case(target, seed):
    """Return the error code of one mutated input, or None if its result passed the checks."""
    rng = random.Random(seed)
    data, check_input = TARGETS[target](rng)
    try:
        check_input(data, rng)
    except boxwright.BoxwrightError as error:
        check_error(error)
        return error.code
    return None


if __name__ == "__main__":
    warnings.simplefilter("error", RuntimeWarning)
    crashes = set()
    for name in sys.argv[2:] or TARGETS:
        deadline, first_seed = time.monotonic() + float(sys.argv[1]), random.randrange(1 << 40)
        seed = first_seed
        while time.monotonic() < deadline:
            try:
                run_fuzz_case(name, seed := seed + 1)
            except Exception as error:
                if (kind := (name, type(error), str(error)[:25])) not in crashes:
                    crashes.add(kind)
                    print(f"fuzz_once({name!r}, {seed}): {error!r:.200}", flush=True)
        print(f"{name}: {seed - first_seed:,} inputs", flush=True)
    sys.exit(bool(crashes))
