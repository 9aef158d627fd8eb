"""A random dataset, and writers for it in every format and container."""

import io
import json
import stat
import tarfile
import zipfile
from dataclasses import dataclass
from xml.sax.saxutils import escape, quoteattr

import numpy as np

CLASSES = ["cat", "dog", "traffic light"]


@dataclass
class AnnotatedImage:
    name: str
    width: int
    height: int
    boxes: list  # rows of class name, x1, y1, x2, y2


def make_random_dataset(seed, images=12, classes=CLASSES, typical_size=0.2, max_box_count=5):
    rng, pictures = np.random.default_rng(seed), []
    for number in range(images):
        extent = rng.integers(300, 900, 2)
        count = rng.integers(1, max_box_count + 1)
        fraction = typical_size * np.exp(
            rng.normal(0, 0.8, (count, 1)) + rng.normal(0, 0.35, (count, 2))
        )
        size = np.ceil(fraction.clip(0, 0.95) * extent)
        corner = np.floor(rng.random((count, 2)) * (extent - size))
        rows = np.hstack([corner, corner + size]).astype(int).tolist()
        boxes = [(classes[rng.integers(len(classes))], *row) for row in rows]
        pictures.append(AnnotatedImage(f"img{number:06}", *extent.tolist(), boxes))
    return pictures


def compute_stretched_sizes(pictures, side=416):
    return [
        ((x2 - x1) * side / image.width, (y2 - y1) * side / image.height)
        for image in pictures
        for _, x1, y1, x2, y2 in image.boxes
    ]


def format_voc_xml(image):
    objects = "".join(
        f"\t<object>\n\t\t<name>{escape(name)}</name>\n\t\t<pose>Unspecified</pose>\n"
        f"\t\t<truncated>0</truncated>\n\t\t<difficult>0</difficult>\n\t\t<bndbox>\n"
        f"\t\t\t<xmin>{x1}</xmin>\n\t\t\t<ymin>{y1}</ymin>\n\t\t\t<xmax>{x2}</xmax>\n"
        f"\t\t\t<ymax>{y2}</ymax>\n\t\t</bndbox>\n\t</object>\n"
        for name, x1, y1, x2, y2 in image.boxes
    )
    return (
        f"<annotation>\n\t<filename>{escape(image.name)}.jpg</filename>\n"
        f"\t<size>\n\t\t<width>{image.width}</width>\n"
        f"\t\t<height>{image.height}</height>\n"
        f"\t\t<depth>3</depth>\n\t</size>\n{objects}</annotation>\n"
    )


def to_voc(pictures):
    return {f"Annotations/{image.name}.xml": format_voc_xml(image) for image in pictures}


def list_class_names(pictures):
    return sorted({box[0] for image in pictures for box in image.boxes})


def to_coco(pictures):
    names = list_class_names(pictures)
    boxes = [(number, *box) for number, image in enumerate(pictures) for box in image.boxes]
    document = {
        "images": [
            {"id": number, "file_name": f"{p.name}.jpg", "width": p.width, "height": p.height}
            for number, p in enumerate(pictures)
        ],
        "categories": [{"id": number + 1, "name": name} for number, name in enumerate(names)],
        "annotations": [
            {"id": number + 1, "image_id": image, "category_id": names.index(name) + 1,
             "bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1), "iscrowd": 0}
            for number, (image, name, x1, y1, x2, y2) in enumerate(boxes)
        ],
    }  # fmt: skip
    return {"instances.json": json.dumps(document, ensure_ascii=False)}


def to_yolo(pictures, decimals=12):
    names = list_class_names(pictures)
    files = {"classes.txt": "\n".join(names)}
    for image in pictures:
        rows = []
        for name, x1, y1, x2, y2 in image.boxes:
            box = np.divide(
                [(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1], [image.width, image.height] * 2
            )
            rows.append(
                f"{names.index(name)} {' '.join(f'{value:.{decimals}f}' for value in box)}\n"
            )
        files[f"labels/{image.name}.txt"] = "".join(rows)
    return files


def to_csv(pictures):
    rows = [
        ",".join(map(str, [f"{image.name}.jpg", image.width, image.height, *box]))
        for image in pictures
        for box in image.boxes
    ]
    return {"labels.csv": "\n".join(["filename,width,height,class,xmin,ymin,xmax,ymax", *rows, ""])}


def to_open_images(pictures):
    rows = [
        f"{image.name},{name},{x1 / image.width},{x2 / image.width},"
        f"{y1 / image.height},{y2 / image.height},0"
        for image in pictures
        for name, x1, y1, x2, y2 in image.boxes
    ]
    return {"boxes.csv": "\n".join(["ImageID,LabelName,XMin,XMax,YMin,YMax,IsGroupOf", *rows, ""])}


def to_cvat(pictures):
    images = "".join(
        f'<image name="{image.name}.jpg" width="{image.width}" height="{image.height}">\n'
        + "".join(
            f'<box label={quoteattr(name)} xtl="{x1}" ytl="{y1}" xbr="{x2}" ybr="{y2}"/>\n'
            for name, x1, y1, x2, y2 in image.boxes
        )
        + "</image>\n"
        for image in pictures
    )
    return {"annotations.xml": f"<annotations><version>1.1</version>\n{images}</annotations>\n"}


def to_labelme(pictures):
    def build_document(image):
        shapes = [
            {"label": name, "points": [[x1, y1], [x2, y2]], "shape_type": "rectangle"}
            for name, x1, y1, x2, y2 in image.boxes
        ]
        return {"shapes": shapes, "imageWidth": image.width, "imageHeight": image.height}

    return {
        f"{image.name}.json": json.dumps(build_document(image), ensure_ascii=False)
        for image in pictures
    }


def to_lines(pictures, name="boxes.txt"):
    """keras-yolo3's list."""
    names = list_class_names(pictures)
    lines = [
        " ".join(
            [f"my images/{image.name}.jpg"]
            + [f"{x1},{y1},{x2},{y2},{names.index(label)}" for label, x1, y1, x2, y2 in image.boxes]
        )
        for image in pictures
    ]
    return {"pet_classes.txt": "\n".join(names), name: "\n".join([*lines, ""])}


def to_lines_with_sizes(pictures):
    """YOLOv3_TensorFlow's list."""
    names = list_class_names(pictures)
    lines = [
        " ".join(
            [f"{index} my images/{image.name}.jpg {image.width} {image.height}"]
            + [f"{names.index(label)} {x1} {y1} {x2} {y2}" for label, x1, y1, x2, y2 in image.boxes]
        )
        for index, image in enumerate(pictures)
    ]
    return {"pets.names": "\n".join(names), "boxes.txt": "\n".join([*lines, ""])}


def to_headerless_csv(pictures):
    """keras-retinanet's, which has no header."""
    rows = [
        f"images/{image.name}.jpg,{x1},{y1},{x2},{y2},{name}\n"
        for image in pictures
        for name, x1, y1, x2, y2 in image.boxes
    ]
    return {"boxes.csv": "".join(rows)}


def to_kitti(pictures):
    return {
        f"label_2/{image.name}.txt": "".join(
            f"{name.replace(' ', '_')} 0.00 0 -1.58 {x1}.00 {y1}.00 {x2}.00 {y2}.00 "
            "1.65 1.67 3.64 -0.65 1.71 46.70 -1.59\n"
            for name, x1, y1, x2, y2 in image.boxes
        )
        for image in pictures
    }


# These carry no image sizes, and so read back only in pixels or beside their images.
UNSIZED_WRITERS = {"lines": to_lines, "csv-bare": to_headerless_csv, "kitti": to_kitti}
WRITERS = {
    "voc": to_voc,
    "coco": to_coco,
    "yolo": to_yolo,
    "csv": to_csv,
    "csv-open-images": to_open_images,
    "cvat": to_cvat,
    "labelme": to_labelme,
    "lines-with-sizes": to_lines_with_sizes,
}


def to_bytes(content):
    return content.encode() if isinstance(content, str) else content


class Link(str):
    """In place of a file's content: where a symbolic link leads."""


def pack_zip(files, method=zipfile.ZIP_DEFLATED):
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as archive:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)
            if isinstance(content, Link):
                entry.external_attr = (stat.S_IFLNK | 0o777) << 16
            archive.writestr(entry, content, method)
    return output.getvalue()


def pack_tar(files, mode="w:gz"):
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode=mode) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, Link):
                member.type, member.linkname = tarfile.SYMTYPE, str(content)
            else:
                member.size = len(to_bytes(content))
            archive.addfile(member, io.BytesIO(to_bytes(content)))
    return output.getvalue()


def write_files(files, directory):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Link):
            (directory / name).symlink_to(content)
        else:
            (directory / name).write_bytes(to_bytes(content))
    return directory
