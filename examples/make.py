"""Writes the synthetic sample files. From the repository root: python -m examples.make"""

import json
import shutil
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from tests.reference import datasets, decoding, encoding

EXAMPLES = Path(__file__).parent
PAGE_SAMPLES = EXAMPLES.parent / "app/boxwright/service/static/samples"

images = datasets.make_random_dataset(1, 120, ["car", "person", "bicycle"], typical_size=0.16)
images[7].boxes.append(("car", 50, 60, 50, 90))  # zero width, to show a warning
names = [image.name for image in images]
files = datasets.to_voc(images)
files["ImageSets/Main/train.txt"] = "\n".join(names[:100])
files["ImageSets/Main/val.txt"] = "\n".join(names[100:])
(EXAMPLES / "annotations.zip").write_bytes(datasets.pack_zip(files))

SIZE, MAP_SIZE = (480, 320), (48, 32)
shapes = [
    (40, 150, 190, 280, 0),
    (230, 50, 330, 150, 1),
    (300, 190, 440, 290, 2),
    (70, 40, 140, 110, 1),
]
photo = Image.new("RGB", SIZE, "#eef1f4")
draw = ImageDraw.Draw(photo)
for x1, y1, x2, y2, class_id in shapes:
    if class_id == 2:
        draw.polygon([(x1, y2), (x2, y2), ((x1 + x2) / 2, y1)], fill="#4f9d7a")
    else:
        [draw.rectangle, draw.ellipse][class_id](
            (x1, y1, x2, y2), fill=["#5b84b1", "#e0a458"][class_id]
        )
photo.save(EXAMPLES / "photo.png", optimize=True)
in_cells = np.divide(shapes, [10, 10, 10, 10, 1])
tensors = encoding.encode_heatmaps("cornernet", in_cells, 3, MAP_SIZE, peak=2.4)
np.savez_compressed(EXAMPLES / "tensors.npz", **tensors)
centers = encoding.encode_heatmaps("centernet", in_cells, 3, MAP_SIZE, peak=2.4, background=-9)
np.savez_compressed(
    EXAMPLES / "centernet.npz", **dict(zip(("hm", "wh", "reg"), centers.values(), strict=True))
)

# The photo letterboxed into 320 x 320, for YOLOv5 with its stock anchors and for YOLOv8.
INPUT, V5 = (320, 320), encoding.YOLOS["yolov5"]
boxes = np.array(shapes, float)
corners = encoding.to_cells(boxes[:, :4].reshape(-1, 2), SIZE, "letterbox", INPUT, INPUT)
boxes[:, :4] = corners.reshape(-1, 4)
heads = encoding.encode_yolo(V5, boxes, 3, INPUT)
np.savez_compressed(EXAMPLES / "yolov5_heads.npz", *heads)
export = decoding.remove_objectness(decoding.build_yolo_export(V5, heads))
np.savez_compressed(EXAMPLES / "yolov8.npz", output0=export.astype(np.float32))

PAGE_SAMPLES.mkdir(exist_ok=True)
for name in ("annotations.zip", "photo.png", "tensors.npz"):
    shutil.copy(EXAMPLES / name, PAGE_SAMPLES)

# A validation set of this one image, for the export check.
(EXAMPLES / "outputs").mkdir(exist_ok=True)
shutil.copy(EXAMPLES / "yolov8.npz", EXAMPLES / "outputs/photo.npz")
truth = {
    "images": [{"id": 1, "file_name": "photo.png", "width": SIZE[0], "height": SIZE[1]}],
    "categories": [{"id": id, "name": name} for id, name in enumerate(["box", "ball", "cone"], 1)],
    "annotations": [
        {"id": id, "image_id": 1, "category_id": class_id + 1, "bbox": [x1, y1, x2 - x1, y2 - y1]}
        for id, (x1, y1, x2, y2, class_id) in enumerate(shapes, 1)
    ],
}
(EXAMPLES / "truth.json").write_text(json.dumps(truth) + "\n")
