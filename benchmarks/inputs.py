"""Benchmark inputs: real data where its directory is given, and synthetic data."""

import json
import zipfile
from functools import cached_property

import httpx
import numpy as np
import safetensors.numpy

from benchmarks import classic
from tests.helpers import encode_npy, encode_npz
from tests.reference import datasets, encoding

# name: (images, typical box size, maximum boxes per image)
_STAND_INS = {
    "voc2007": (9963, 0.3, 5),
    "voc_widerface": (16_106, 0.02, 24),
    "voc_bccd": (364, 0.2, 26),
}


class Inputs:
    def __init__(self, real, darknet, scratch):
        self.real, self.darknet, self.scratch = real, darknet, scratch

    def get_voc_zip(self, name):
        if self.real:
            return self.real / f"datasets/{name}.zip"
        images, size, boxes = _STAND_INS[name]
        pictures = datasets.make_random_dataset(7, images, typical_size=size, max_box_count=boxes)
        return self.write_file(f"{name}.zip", datasets.pack_zip(datasets.to_voc(pictures)))

    def write_yolo_directory(self, name):
        """Write the dataset as YOLO label files, which is how darknet reads it."""
        directory = self.scratch / f"yolo_{name}"
        if self.real and name == "voc2007":
            zipfile.ZipFile(self.real / "datasets/yolo_voc2007.zip").extractall(directory)
            return directory
        pictures = []
        for number, root in enumerate(classic.parse_zip(self.get_voc_zip(name))):
            size = (float(root.findtext(f"size/{side}")) for side in ("width", "height"))
            boxes = [
                ("object", *(float(box.findtext(tag)) for tag in ("xmin", "ymin", "xmax", "ymax")))
                for box in root.iterfind("object/bndbox")
            ]
            pictures.append(datasets.AnnotatedImage(str(number), *size, boxes))
        return datasets.write_files(datasets.to_yolo(pictures, decimals=6), directory)

    @cached_property
    def coco_sized(self):
        if self.real:
            return dict(np.load(self.real / "tensors/coco_sized.npz"))
        return encoding.encode_noisy_heatmaps("cornernet", np.random.default_rng(7))

    def write_file(self, name, content):
        path = self.scratch / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
        return path


def encode_form(files):
    request = httpx.Request("POST", "http://localhost", files=files)
    return request.read(), {"Content-Type": request.headers["Content-Type"]}


def encode_payload_files(payload, tensors):
    if payload == "npy":
        return {f"{name}.npy": encode_npy(tensor) for name, tensor in tensors.items()}
    writers = {
        "safetensors": safetensors.numpy.save,
        "npz": encode_npz,
        "json": lambda _: json.dumps(
            {n: t.astype(float).round(4).tolist() for n, t in tensors.items()}
        ).encode(),
    }
    return {f"tensors.{payload}": writers[payload](tensors)}


def build_decode_request(payload, tensors, model="cornernet"):
    """Return the route, the body and the headers."""
    if payload == "V2":
        specs = [
            {
                "name": name,
                "datatype": "FP32",
                "shape": t.shape,
                "parameters": {"binary_data_size": t.nbytes},
            }
            for name, t in tensors.items()
        ]
        head = json.dumps({"inputs": specs, "parameters": {"binary_data_output": True}}).encode()
        body = head + b"".join(tensor.tobytes() for tensor in tensors.values())
        return f"/v2/models/{model}/infer", body, {"Inference-Header-Content-Length": len(head)}
    route = f"/decode?model={model}"
    files = encode_payload_files(payload.removesuffix(" form"), tensors)
    if payload == "npy" or payload.endswith(" form"):
        return route, *encode_form([("file", item) for item in files.items()])
    return route, *files.values(), {}
