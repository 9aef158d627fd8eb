"""Convert checkouts of the datasets in datasets.toml to small datasets in YOLO's layout.

python -m benchmarks.training.prepare CHECKOUT_DIRECTORY DATA_DIRECTORY [NAME ...]

CHECKOUT_DIRECTORY has one checkout per dataset, named as in datasets.toml.
"""

import json
import random
import sys
import tomllib
from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from PIL import Image, ImageFile

DATASETS = tomllib.loads(Path(__file__).with_name("datasets.toml").read_text())
MAX_IMAGE_COUNT = 600
MAX_BOXES_PER_IMAGE = 60
MAX_IMAGE_SIDE = 512
VALIDATION_FRACTION = 0.3
ImageFile.LOAD_TRUNCATED_IMAGES = True  # a kangaroo image lacks its last bytes

# Each reader maps an image key to rows of (class name, x1, y1, x2, y2).


def read_voc(root):
    boxes = defaultdict(list)
    for path in sorted(root.rglob("*.xml"), key=lambda path: -len(path.parts)):  # backups first
        boxes[path.stem] = [
            (
                node.findtext("name"),
                *(
                    float(node.findtext(f"bndbox/{tag}"))
                    for tag in ("xmin", "ymin", "xmax", "ymax")
                ),
            )
            for node in ElementTree.parse(path).findall("object")
        ]
    return boxes


def read_coco(root):
    boxes = defaultdict(list)
    for path in root.rglob("*.coco.json"):
        document = json.loads(path.read_text())
        stems = {image["id"]: Path(image["file_name"]).stem for image in document["images"]}
        for row in document["annotations"]:
            x, y, width, height = row["bbox"]
            boxes[stems[row["image_id"]]].append((row["category_id"], x, y, x + width, y + height))
    return boxes


def read_deeppcb(root):
    boxes = defaultdict(list)
    for path in root.rglob("*_not/*.txt"):
        boxes[f"{path.stem}_test"] = [(row[4], *row[:4]) for row in np.loadtxt(path, ndmin=2)]
    return boxes


def read_yolo(root):
    """Read boxes or polygons. The coordinates are fractions of the image."""
    boxes = defaultdict(list)
    for path in root.rglob("labels/*.txt"):
        for name, *values in filter(None, map(str.split, path.read_text().splitlines())):
            points = np.array(values, float).reshape(-1, 2)
            if len(points) == 2:
                points = points[0] + np.outer([-0.5, 0.5], points[1])
            boxes[path.stem].append((name, *points.min(0), *points.max(0)))
    return boxes


READERS = {"voc": read_voc, "coco": read_coco, "deeppcb": read_deeppcb, "yolo": read_yolo}


def prepare_dataset(root, output_directory, settings):
    boxes = READERS[settings["labels"]](root)
    # Roboflow names the augmented copies of an image NAME.rf.HASH. One copy of each is used.
    paths_by_source = {
        path.stem.partition(".rf.")[0]: path
        for path in sorted(root.glob(settings["images"]))
        if 0 < len(boxes[path.stem]) <= MAX_BOXES_PER_IMAGE
    }
    paths = list(paths_by_source.values())
    paths = random.Random(0).sample(paths, min(len(paths), MAX_IMAGE_COUNT))
    class_names = sorted({row[0] for path in paths for row in boxes[path.stem]})
    for index, path in enumerate(paths):
        split = "val" if index < VALIDATION_FRACTION * len(paths) else "train"
        image_path = output_directory / "images" / split / f"{index:04}.jpg"
        label_path = output_directory / "labels" / split / f"{index:04}.txt"
        for output_path in (image_path, label_path):
            output_path.parent.mkdir(parents=True, exist_ok=True)
        image = Image.open(path)
        unit = (1, 1) if settings["labels"] == "yolo" else image.size
        lines = []
        for name, *corners in boxes[path.stem]:
            start, end = (np.reshape(corners, (2, 2)) / unit).clip(0, 1)
            if (end > start).all():
                values = " ".join(f"{value:.6f}" for value in (*(start + end) / 2, *(end - start)))
                lines.append(f"{class_names.index(name)} {values}\n")
        label_path.write_text("".join(dict.fromkeys(lines)))
        image.thumbnail((MAX_IMAGE_SIDE, MAX_IMAGE_SIDE))
        image.convert("RGB").save(image_path, quality=70, optimize=True)
    names = json.dumps([str(name) for name in class_names])
    (output_directory / "data.yaml").write_text(
        f"train: images/train\nval: images/val\nnames: {names}\n"
    )


def main(checkout_directory, data_directory, *names):
    for name in names or DATASETS:
        prepare_dataset(Path(checkout_directory, name), Path(data_directory, name), DATASETS[name])


if __name__ == "__main__":
    main(*sys.argv[1:])
