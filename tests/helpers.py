import io

import numpy as np
from PIL import Image

from boxwright.annotations.containers import open_bytes
from boxwright.annotations.options import ReadingOptions
from boxwright.annotations.pipeline import read_dataset
from boxwright.limits import Limits
from tests.reference.datasets import pack_zip


def read_annotations(files, resize="stretch", **options):
    data = pack_zip(files) if isinstance(files, dict) else files
    container = open_bytes(memoryview(data), "", Limits())
    return read_dataset(container, ReadingOptions.parse_values(options), resize, lambda *_: None)


def get_corners(dataset):
    return dataset.table.xyxy.round(6).tolist()


def get_label_names(dataset):
    return [dataset.table.labels[label] for label in dataset.table.label]


def count_warnings(outcome):
    return {notice.code: notice.count for notice in outcome.warnings}


def make_voc_xml(*objects, size=(100, 80), name="cat"):
    """An object is four corners, or its inner XML."""
    tags = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
    inner = [item if isinstance(item, str) else tags.format(*item) for item in objects]
    head = "<size><width>{}</width><height>{}</height></size>".format(*size) if size else ""
    body = "".join(f"<object><name>{name}</name>{item}</object>" for item in inner)
    return f"<annotation>{head}{body}</annotation>"


def make_image(size, format="JPEG", orientation=None, **settings):
    exif, output = Image.Exif(), io.BytesIO()
    if orientation:
        exif[0x0112] = orientation
        settings["exif"] = exif
    Image.new("RGB", size).save(output, format, **settings)
    return output.getvalue()


def to_rows(detections):
    return np.column_stack([detections.xyxy, detections.confidence, detections.class_id])


def assert_same_rows(found, expected, coordinates=1e-9, scores=1e-9):
    """In order of score, but rows with near-equal scores may swap."""
    found, expected = np.reshape(found, (-1, 6)), np.reshape(expected, (-1, 6))
    assert len(found) == len(expected)
    np.testing.assert_allclose(found[:, 4], np.sort(expected[:, 4])[::-1], atol=scores)
    same = (np.abs(found[:, None] - expected) <= [*[coordinates] * 4, scores, 0]).all(2)
    assert same.any(0).all() and same.any(1).all()


def encode_npy(array):
    np.save(output := io.BytesIO(), array)
    return output.getvalue()


def encode_npz(tensors):
    np.savez(output := io.BytesIO(), **tensors)
    return output.getvalue()
