import base64
import json
import math
import sys

import numpy as np
import pytest

import boxwright
from boxwright.annotations.formats.syntax.number_rows import parse_rows
from tests.helpers import (
    count_warnings,
    get_corners,
    get_label_names,
    make_image,
    make_voc_xml,
    read_annotations,
)
from tests.reference import datasets

BOX = (10, 20, 50, 60)
BNDBOX = "<bndbox><xmin>10</xmin><ymin>20</ymin><xmax>50</xmax><ymax>60</ymax></bndbox>"
POLYGON = "<polygon><x1>5</x1><y1>30</y1><x2>25</x2><y2>10</y2><x3>15</x3><y3>40</y3></polygon>"
HEADER = "filename,width,height,class,xmin,ymin,xmax,ymax"


@pytest.fixture(params=["pygixml", "lxml"])
def xml_backend(request, monkeypatch):
    """Reimport the XML formats with only one backend available."""
    pytest.importorskip(request.param)
    package = "boxwright.annotations.formats"
    other = "xml_lxml" if request.param == "pygixml" else "xml_pugixml"
    monkeypatch.delattr(f"{package}.syntax.{other}", raising=False)
    monkeypatch.setitem(sys.modules, f"{package}.syntax.{other}", None)
    for name in ("syntax.xml", "voc", "cvat"):
        monkeypatch.setitem(sys.modules, f"{package}.{name}", None)  # restores the entry afterwards
        del sys.modules[f"{package}.{name}"]
    yield
    assert other not in sys.modules[f"{package}.syntax.xml"].backend.__name__


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("format_name", datasets.WRITERS)
def test_format_round_trips_dataset(format_name, seed):
    pictures = datasets.make_random_dataset(seed)
    result = boxwright.fit_anchors(datasets.pack_zip(datasets.WRITERS[format_name](pictures)))
    expected = datasets.compute_stretched_sizes(pictures)
    np.testing.assert_allclose(result.sizes, expected)
    assert result.dataset.format == format_name.split("-")[0]
    assert (result.dataset.images, result.warnings) == (len(pictures), [])
    labels = [box[0] for item in pictures for box in item.boxes]
    assert {item.name: item.boxes for item in result.classes} == {
        n: labels.count(n) for n in labels
    }
    assert result.anchors.tolist() == boxwright.fit_anchors(expected[::-1]).anchors.tolist()


VOC_CASES = {
    "tags in any order": (
        "<bndbox><ymax>60</ymax><xmax>50.5</xmax><ymin>20</ymin><xmin> 10 </xmin></bndbox>",
        [[10, 20, 50.5, 60]],
    ),
    "a part is no object": (
        f"<part><name>hand</name>{BNDBOX.replace('50', '30')}</part>{BNDBOX}",
        [BOX],
    ),
    "each bndbox counts": (BNDBOX + BNDBOX.replace("50", "30"), [BOX, [10, 20, 30, 60]]),
    "rotated": (
        "<robndbox><cx>50</cx><cy>40</cy><w>40</w><h>10</h>"
        f"<angle>{math.pi / 2}</angle></robndbox>",
        [[45, 20, 55, 60]],
    ),
    "rotated by CVAT": (
        BNDBOX.replace("50", "30") + "<attributes><attribute><name>rotation</name>"
        "<value>90</value></attribute></attributes>",
        [[0, 30, 40, 50]],
    ),
    "polygon": (POLYGON, [[5, 10, 25, 40]]),
    "polygon beside its box": (BNDBOX + POLYGON, [BOX]),
    "decimal comma": (BNDBOX.replace("50", "50,5"), [[10, 20, 50.5, 60]]),
    "comment and CDATA": (BNDBOX.replace("50", "<!-- 7 --><![CDATA[50]]>"), [BOX]),
}


@pytest.mark.parametrize(("inner", "expected"), VOC_CASES.values(), ids=VOC_CASES)
def test_voc_reads_object_shapes(inner, expected, xml_backend):
    dataset = read_annotations({"a.xml": make_voc_xml(inner)})
    assert get_corners(dataset) == [list(box) for box in expected]
    assert dataset.warnings == []


def test_cleaning_repairs_and_counts_geometry():
    dataset = read_annotations(
        {
            "a.xml": make_voc_xml(
                (50, 60, 10, 20),
                (90, 0, 120, 10),
                (5, 5, 5, 9),
                (200, 0, 300, 9),
                ("", 1, 2, 3),
                "",
            )
        }
    )
    assert get_corners(dataset) == [list(BOX), [90, 0, 100, 10]]
    assert count_warnings(dataset).items() >= {
        "swapped_corners": 1, "clipped_box": 1, "empty_box": 2, "unreadable_box": 1, "not_a_box": 1
    }.items()  # fmt: skip
    assert "broken_export" in count_warnings(dataset)
    assert all(notice.examples == ["a.xml"] for notice in dataset.warnings)


def test_rare_repair_omits_broken_export():
    assert count_warnings(
        read_annotations({"a.xml": make_voc_xml(*[BOX] * 20, (90, 0, 120, 10))})
    ) == {"clipped_box": 1}


ENCODERS = {
    "byte order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16 big-endian": lambda text: b"\xfe\xff" + text.encode("utf-16-be"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: f"\n{text}\n\n".encode(),
    "GBK": lambda text: text.encode("gbk"),
}


@pytest.mark.parametrize("save", ENCODERS.values(), ids=ENCODERS)
@pytest.mark.parametrize("write", datasets.WRITERS.values(), ids=datasets.WRITERS)
def test_formats_accept_encodings_and_line_endings(write, save):
    files = write(datasets.make_random_dataset(0, classes=["猫", "狗", "汽车"]))
    clean, saved = (
        read_annotations(files),
        read_annotations({name.upper(): save(text) for name, text in files.items()}),
    )
    assert get_corners(saved) == get_corners(clean)
    assert saved.table.label.tolist() == clean.table.label.tolist()
    if save is not ENCODERS["GBK"]:
        assert (get_label_names(saved), saved.warnings) == (get_label_names(clean), [])


@pytest.mark.parametrize(
    ("declared", "actual"),
    [("GBK", "gbk"), ("gb2312", "gbk"), ("utf8", "utf-8"), ("GBK", "utf-8"), ("UTF-16", "utf-8")],
)
def test_xml_handles_encoding_declarations(declared, actual, xml_backend):
    text = f'\n<?xml version="1.0" encoding="{declared}"?>' + make_voc_xml(
        BOX, name="猫狗 100%41", size=("100.0", " 80 ")
    )
    text = text.replace("<size>", r"<path>C:\R&D\a.jpg</path><size>")
    dataset = read_annotations({"a.xml": text.encode(actual)})
    assert (get_corners(dataset), get_label_names(dataset)) == ([list(BOX)], ["猫狗 100%41"])


def test_xml_does_not_expand_entities(tmp_path, xml_backend):
    (tmp_path / "secret").write_text("secret")
    doctype = f'<!DOCTYPE a [<!ENTITY b "bomb"><!ENTITY c SYSTEM "file://{tmp_path}/secret">]>'
    assert get_label_names(
        read_annotations({"a.xml": doctype + make_voc_xml(BOX, name="&b;&c;")})
    ) == ["&b;&c;"]


@pytest.mark.parametrize("suffix", ["xml", "json"])
def test_deep_nesting_skips_file(suffix, xml_backend):
    deep = "<annotation>" + "<a>" * 200_000 if suffix == "xml" else '{"a":' + "[" * 200_000
    dataset = read_annotations({"a.xml": make_voc_xml(BOX), f"deep.{suffix}": deep})
    assert count_warnings(dataset) == {"damaged_file": 1}


@pytest.mark.parametrize("format_name", ["voc", "coco", "csv", "cvat", "labelme"])
def test_truncated_file_reports_corruption(format_name):
    write = datasets.WRITERS[format_name]
    name, text = list(write(datasets.make_random_dataset(1, 1)).items())[-1]
    whole = write(datasets.make_random_dataset(0))
    dataset = read_annotations(
        whole | {f"cut/{name}": text[: -30 if format_name != "csv" else -10]}
    )
    assert get_corners(dataset) == get_corners(read_annotations(whole))
    assert count_warnings(dataset) == {"damaged_file": 1}
    assert f"cut/{name}" in dataset.warnings[0].examples[0]


@pytest.mark.parametrize("format_name", ["voc", "cvat"])
@pytest.mark.parametrize("encode", ENCODERS.values(), ids=ENCODERS)
def test_xml_backends_return_same_boxes(format_name, encode, xml_backend):
    images = datasets.make_random_dataset(0, classes=["R&D", "a<b"])
    files = {name: encode(text) for name, text in datasets.WRITERS[format_name](images).items()}
    dataset, boxes = read_annotations(files), [box for image in images for box in image.boxes]
    rows = zip(get_label_names(dataset), get_corners(dataset), strict=True)
    assert [(name, *corners) for name, corners in rows] == boxes


def test_xml_accepts_ampersand_and_namespace(xml_backend):
    text = make_voc_xml(BOX, name="R&D <![CDATA[& co]]>&#33;")
    text = text.replace("<annotation>", '<annotation xmlns="urn:voc">')
    assert get_label_names(read_annotations({"a.xml": text})) == ["R&D & co!"]


XML = make_voc_xml(BOX)


@pytest.mark.parametrize(
    "texts",
    [
        [XML[:-20]],
        [XML[:50], XML[50:]],
        ["", XML * 2],
        [XML + "<!--", "-->" + XML + "<"],
        ["\0"],
        [XML.replace("cat", "&#xD800;")],
    ],
)
def test_xml_batch_isolates_invalid_files(texts, xml_backend):
    files = {f"m{index}.xml": text for index, text in enumerate(texts)}
    dataset = read_annotations(files | {"a.xml": XML, "z.xml": make_voc_xml((1, 1, 5, 5))})
    assert (dataset.table.files, dataset.table.image.tolist()) == (["a.xml", "z.xml"], [0, 1])
    assert count_warnings(dataset) == {"damaged_file": len(texts)}


def test_coco_accepts_exporter_variants():
    document = {
        "images": [{"id": "7", "filename": "a.jpg", "width": "100", "height": 80.0}],
        "categories": [{"id": 0, "name": "cat"}],
        "annotation": [
            {"image_id": 7, "category_id": 0, "bbox": [10, 20, "40", 40], "area": math.nan},
            {"image_id": 7.0, "category_id": 5, "bbox": [], "segmentation": [[1, 2, 9, 4, 5, 8]]},
            {"image_id": 7, "category_id": 0, "bbox": [1, 1, 9, 9], "iscrowd": 1},
            {"image_id": 8, "category_id": 0, "bbox": [1, 1, 9, 9]},
        ],
    }
    dataset = read_annotations({"a.json": json.dumps(document)})
    assert (get_corners(dataset), get_label_names(dataset)) == (
        [list(BOX), [1, 2, 9, 8]],
        ["cat", "5"],
    )
    assert count_warnings(dataset) == {"crowd_region": 1, "unknown_image": 1}
    assert len(dataset.table.files) == 1


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_coco_accepts_non_finite_floats_with_gbk_names(value):
    document = json.loads(datasets.to_coco(datasets.make_random_dataset(0))["instances.json"])
    document["annotations"][3]["area"], document["categories"][0]["name"] = value, "狗"
    dataset = read_annotations(json.dumps(document, ensure_ascii=False).encode("gbk"))
    assert (len(get_corners(dataset)), "%B9%B7" in get_label_names(dataset)) == (
        len(document["annotations"]),
        True,
    )


def test_coco_keypoint_and_caption_files_add_nothing():
    pictures = datasets.make_random_dataset(0, 30)
    document = json.loads(datasets.to_coco(pictures)["instances.json"])
    people = document | {
        "annotations": [a for a in document["annotations"] if a["category_id"] == 1]
    }
    captions = document | {"annotations": [{"image_id": 0, "caption": "a cat"}]}
    parts = {"a_keypoints.json": people, "instances.json": document, "captions.json": captions}
    dataset = read_annotations({name: json.dumps(part) for name, part in parts.items()})
    assert (len(dataset.table.xyxy), len(dataset.table.files)) == (len(document["annotations"]), 30)


YOLO_ROWS = {
    "polygon": "0 0.1 0.2 0.5 0.3 0.3 0.6",
    "confidence": "0 0.3 0.4 0.4 0.4 0.97",
    "pose": "0 0.3 0.4 0.4 0.4 0.2 0.3 2 0.9 0.9 1",
    "decimal commas": "0 0,3 0,4 0,4 0,4",
    "comma separated": "0,0.3,0.4,0.4,0.4",
    "tabs, exponents, comment": "# made by hand\n0.0\t3e-1\t.4  0.4 0.4 ",
}


@pytest.mark.parametrize("row", YOLO_ROWS.values(), ids=YOLO_ROWS)
def test_yolo_reads_row_variants(row):
    assert get_corners(read_annotations({"a.txt": row})) == [[0.1, 0.2, 0.5, 0.6]]


@pytest.mark.parametrize("name", ["data.yaml", "tiger-pose.yaml"])
def test_kpt_shape_identifies_keypoints(name):
    files = {"a.txt": "0 0.3 0.4 0.4 0.4 0.2 0.3", name: "kpt_shape: [1, 2]\nnames: [a]"}
    assert get_corners(read_annotations(files | {"classes.txt": "a"})) == [[0.1, 0.2, 0.5, 0.6]]


def make_point_labels(points_of, largest):
    """Labels for 60 random boxes. `points_of` makes a row's pairs from a centre and a size."""
    rng = np.random.default_rng(0)
    sizes = rng.uniform(largest / 3, largest, (60, 2))
    rows = [points_of(rng, rng.uniform(size / 2, 1 - size / 2), size) for size in sizes]
    return {f"{i}.txt": " ".join(map(str, [0, *np.ravel(row)])) for i, row in enumerate(rows)}


@pytest.mark.parametrize("largest", [0.05, 0.3, 0.9])
@pytest.mark.parametrize("count", [4, 12, 17])
def test_unflagged_keypoints_require_option(count, largest):
    def make_pose(rng, center, size):
        keypoints = center + size * rng.uniform(-0.5, 0.5, (count, 2))
        return [center, size, *keypoints * (rng.random((count, 1)) > 0.1)]

    files = make_point_labels(make_pose, largest) | {"classes.txt": "a"}
    with pytest.raises(boxwright.InputError, match="kpt_shape"):
        read_annotations(files)
    with pytest.raises(boxwright.InputError, match="yolo_rows"):
        read_annotations(files | {"data.yaml": "names: [a]"})
    stated = read_annotations(files | {"data.yaml": f"names: [a]\nkpt_shape: [{count}, 2]"})
    assert get_corners(stated) == get_corners(read_annotations(files, yolo_rows="box"))
    assert len(get_corners(stated)) == 60


@pytest.mark.parametrize("largest", [0.05, 0.3, 0.9])
@pytest.mark.parametrize("count", [3, 4, 12])
def test_equal_length_polygons_parse_as_polygons(count, largest):
    def make_outline(rng, center, size):
        angles = rng.uniform(0, 7) + np.sort(rng.uniform(0, 2 * np.pi, count))
        radii = size / 2 * rng.uniform(0.5, 1, (count, 1))
        return center + radii * np.column_stack([np.cos(angles), np.sin(angles)])

    assert len(get_corners(read_annotations(make_point_labels(make_outline, largest)))) == 60


def test_tracker_output_raises_error():
    with pytest.raises(boxwright.InputError, match="track id"):
        read_annotations({"a.txt": "0 0.3 0.4 0.4 0.4 0.97 1"})


@pytest.mark.parametrize(
    "row", ["0 10 20 50 60", "0 0.5 nan 0.1 0.1", "0.5 0.5 0.1 0.1 0", "0 1e999 0 0 0"]
)
def test_yolo_skips_invalid_file(row):
    assert count_warnings(read_annotations({"a.txt": "0 .5 .5 .2 .2", "b.txt": row})) == {
        "damaged_file": 1
    }


@pytest.mark.parametrize(
    "class_list",
    [{"data.yaml": "names: [dog, no, bird]"}, {"data.yaml": "names:\n  0: dog\n  1: no\n  2: bird"},
     {"obj.names": "dog\r\nno\r\nbird\r\n\r\n"}, {"labels/classes.txt": "dog\nno\nbird"}],
)  # fmt: skip
def test_yolo_reads_class_names(class_list):
    dataset = read_annotations(
        {"labels/a.txt": "1 .5 .5 .2 .2", "labels/empty.txt": "", **class_list}
    )
    assert (get_label_names(dataset), dataset.class_count, dataset.warnings) == (["no"], 3, [])
    assert len(dataset.table.files) == 2


CSV_CASES = {
    "semicolons and decimal commas": HEADER.replace(",", ";") + "\na.jpg;100;80;cat;10,0;20;50;60",
    "title and empty rows": f"My labels,,\n\n{HEADER}\n,,,\na.jpg,100,80,cat,10,20,50,60\n\n",
    "index column and spaces": ",Class, XMin, YMin, XMax, YMax,Filename,Width,Height\n"
"0,cat, 10, 20, 50, 60,a.jpg,100,80",
    "full-width digits": f"{HEADER}\na.jpg,100,80,cat\xa0,\uff11\uff10\uff0e\uff10,20,50,60",
    "tabs": HEADER.replace(",", "\t") + "\na.jpg\t100\t80\tcat\t10\t20\t50\t60",
}  # fmt: skip


@pytest.mark.parametrize("text", CSV_CASES.values(), ids=CSV_CASES)
def test_csv_accepts_syntax_variants(text):
    dataset = read_annotations(text.encode())
    assert (get_corners(dataset), get_label_names(dataset), dataset.warnings) == (
        [list(BOX)],
        ["cat"],
        [],
    )


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ('a.jpg,"1,920",900,cat,10,20,50,60', "thousands"),
        ("a.jpg,1.920,900,cat,10,20,50,60", "thousands"),
        ("a.jpg,100,80,cat,10,5,20,50,60", "delimiter"),
        ("a.jpg,40,40,cat,10,20,50,60", "sizes of the boxes"),
    ],
)
def test_ambiguous_csv_reports_cause(row, cause):
    with pytest.raises(boxwright.InputError, match=cause):
        read_annotations({"a.csv": f"{HEADER}\n{row}\n"})


def test_csv_skips_total_row():
    dataset = read_annotations(
        {"a.csv": f"{HEADER}\na.jpg,100,80,cat,10,20,50,60\nTotal,100,80,,10,20,50,60"}
    )
    assert (get_corners(dataset), count_warnings(dataset)) == ([list(BOX)], {"unknown_image": 1})
    assert (len(dataset.table.files), dataset.class_count) == (1, 1)


def test_csv_skips_repeated_header():
    dataset = read_annotations({"a.csv": f"{HEADER}\na.jpg,100,80,cat,10,20,50,60\n" * 2})
    assert (get_corners(dataset), dataset.table.image_names) == ([list(BOX)] * 2, ["a.jpg"])
    assert dataset.class_count == 1


@pytest.mark.parametrize("layout", ["{}</object>{}", "{}{}</object>", "{}</object><all>{}</all>"])
def test_voc_reads_wrapped_and_nested_objects(layout, xml_backend):
    cat = f"<object><name>cat</name>{BNDBOX}<part>{BNDBOX}</part>"
    objects = layout.format(cat, f"<object><name>collar</name>{POLYGON}</object>")
    dataset = read_annotations({"a.xml": make_voc_xml().replace("</size>", f"</size>{objects}")})
    assert (get_corners(dataset), get_label_names(dataset)) == (
        [list(BOX), [5, 10, 25, 40]],
        ["cat", "collar"],
    )


@pytest.mark.parametrize("format_name", ["voc", "coco", "cvat", "labelme"])
def test_pixel_formats_reject_fractions(format_name):
    def make_files(*boxes):
        return datasets.WRITERS[format_name]([datasets.AnnotatedImage("a", 100, 80, list(boxes))])

    fractions, pixels = ("cat", 0.1, 0.2, 0.5, 0.6), ("cat", *BOX)
    with pytest.raises(boxwright.InputError, match="fractions of the image"):
        read_annotations(make_files(fractions))
    assert len(get_corners(read_annotations(make_files(fractions, pixels)))) == 2


def test_cvat_reads_shapes(xml_backend):
    shapes = """<box label="a" xtl="10" ytl="20" xbr="30" ybr="60" rotation="90"/>
        <polygon label="a" points="5,30;25,10;15,40"/><tag label="t"/>
        <ellipse label="a" cx="50" cy="40" rx="20" ry="10" rotation="90"/>
        <mask label="a" left="1" top="2" width="3" height="4"/>
        <points label="a" points="1,1;5,5"/>"""
    dataset = read_annotations(
        f'<annotations><image width="100" height="80">{shapes}</image></annotations>'.encode()
    )
    assert get_corners(dataset) == [
        [0, 30, 40, 50],
        [5, 10, 25, 40],
        [40, 20, 60, 60],
        [1, 2, 4, 6],
    ]
    assert count_warnings(dataset) == {"not_a_box": 1}


def test_labelme_reads_shapes_and_embedded_image():
    shapes = [
        {"label": "a", "points": [[50, 60], [10, 20]], "shape_type": "rectangle"},
        {"label": "a", "points": [[50, 40], [53, 44]], "shape_type": "circle"},
        {"label": "a", "points": [[5, 30], [25, 10], [15, 40]]},
        {"label": "a", "points": [[5, 30], [25, 10]], "shape_type": "line"},
    ]
    image = base64.b64encode(make_image((100, 80))).decode()
    dataset = read_annotations(json.dumps({"shapes": shapes, "imageData": image}).encode())
    assert get_corners(dataset) == [list(BOX), [45, 35, 55, 45], [5, 10, 25, 40]]
    assert dataset.table.image_wh.tolist() == [[100, 80]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("start", ["", "# é" * 9000 + "\n"], ids=["rows", "comment"])
def test_yolo_reads_large_file_completely(start, encoding):
    text = start + "0 0.5 0.5 0.25 0.125\n" * 20_000
    dataset = read_annotations({"crowd.txt": text.encode(encoding)})
    assert len(dataset.table.xyxy) == 20_000 and not dataset.warnings


@pytest.mark.parametrize("decimals", [1, 6, 14, 15])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\n\n", " \n"])
def test_number_rows_equal_python_floats(decimals, line_end):
    """Covers the fixed-width parser, and its fallback after one character is replaced."""
    rng = np.random.default_rng(decimals)

    def format_row():
        fractions = (f"{value:.{decimals}f}" for value in rng.uniform(0, 9.4, 4))
        return " ".join([str(rng.choice([0, 7, 79, 601])), *fractions])

    for replacement in ["", *"7 \t\n" * 6]:
        texts = [line_end.join(format_row() for _ in range(count)) for count in (2, 0, 3, 1, 0)]
        if replacement:
            index = rng.choice([i for i, character in enumerate(texts[2]) if character.isdigit()])
            texts[2] = texts[2][:index] + replacement + texts[2][index + 1 :]
        if " . " in f" {' '.join(texts[2].split())} ":
            continue
        rows = parse_rows([text.encode() for text in texts])
        actual = [
            (file, rows.values[start : start + length].tolist())
            for start, length, file in zip(*rows[1:], strict=True)
        ]
        lines = [(i, line.split()) for i, text in enumerate(texts) for line in text.splitlines()]
        assert actual == [(file, list(map(float, fields))) for file, fields in lines if fields]


def test_csv_reports_missing_corner_column():
    with pytest.raises(boxwright.InputError, match="no ymax column"):
        read_annotations(b"filename,class,xmin,ymin,xmax\na.jpg,cat,1,1,9")
