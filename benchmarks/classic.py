"""The classic anchor script, from its description. Run as: python classic.py ZIP [SEED]

It keeps the script's costs (ElementTree, a Python loop over boxes) and guards only against the
empty cluster that would prevent termination.
"""

import sys
import xml.etree.ElementTree as ElementTree
import zipfile

import numpy as np


def parse_zip(path):
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if name.endswith(".xml"):
                yield ElementTree.fromstring(archive.read(name))


def load_boxes(path):
    boxes = []
    for root in parse_zip(path):
        width, height = (float(root.findtext(f"size/{side}")) for side in ("width", "height"))
        for box in root.iterfind("object/bndbox"):
            x1, y1, x2, y2 = (float(box.findtext(tag)) for tag in ("xmin", "ymin", "xmax", "ymax"))
            if x2 > x1 and y2 > y1:
                boxes.append(((x2 - x1) / width, (y2 - y1) / height))
    return np.array(boxes)


def compute_ious(box, centers):
    shared = np.minimum(centers[:, 0], box[0]) * np.minimum(centers[:, 1], box[1])
    return shared / (box[0] * box[1] + centers[:, 0] * centers[:, 1] - shared)


def cluster_boxes(boxes, k, seed):
    centers = boxes[np.random.default_rng(seed).choice(len(boxes), k, replace=False)]
    distances = np.empty((len(boxes), k))
    before = None
    while True:
        for row in range(len(boxes)):
            distances[row] = 1 - compute_ious(boxes[row], centers)
        nearest = distances.argmin(1)
        if np.array_equal(nearest, before):
            return centers
        for index in np.unique(nearest):
            centers[index] = np.median(boxes[nearest == index], axis=0)
        before = nearest


if __name__ == "__main__":
    all_boxes = load_boxes(sys.argv[1])
    found = cluster_boxes(all_boxes, 9, int(sys.argv[2]) if len(sys.argv) > 2 else 0)
    print(np.mean([compute_ious(box, found).max() for box in all_boxes]))
    print(", ".join(f"{int(w)},{int(h)}" for w, h in sorted((found * 416).tolist())))
