"""One dataset in the layout of each trainer. Each builder takes the images by split."""

from functools import cache

from tests.helpers import make_image
from tests.reference import datasets
from tests.reference.datasets import Link

NAMES = "names: [cat, dog, traffic light]\n"
make_jpeg = cache(lambda width, height: make_image((width, height)))


def make_images(samples, directory):
    return {
        f"{directory}/{image.name}.jpg": make_jpeg(image.width, image.height) for image in samples
    }


def make_labels(samples, directory):
    files = datasets.to_yolo(samples)
    return {f"{directory}/{image.name}.txt": files[f"labels/{image.name}.txt"] for image in samples}


def make_images_and_labels(samples, directory):
    return make_images(samples, directory) | make_labels(
        samples, directory.replace("images", "labels")
    )


def format_list(samples, pattern):
    return "".join(pattern.format(image.name) + "\n" for image in samples)


def build_yolov5_layout(train, val, test):
    yaml = "path: ../datasets/pets\ntrain: images/a\nval: images/b\ntest: images/c\n" + NAMES
    files = (
        make_images_and_labels(train, "images/a")
        | make_images_and_labels(val, "images/b")
        | make_images_and_labels(test, "images/c")
    )
    return files | {"pets.yaml": yaml}


def build_yolov5_voc_layout(train, val, test):
    """It trains on a directory named val, is scored on one named test, and keeps the XML."""
    yaml = "train:\n  - images/train2012\n  - images/val2012\nval: [images/test2007]\n" + NAMES
    files = make_images_and_labels(train[:3], "images/train2012") | make_images_and_labels(
        train[3:], "images/val2012"
    )
    files |= make_images_and_labels(val, "images/test2007") | datasets.to_voc(train + val + test)
    return files | {"VOC.yaml": yaml}


def build_roboflow_layout(train, val, test):
    yaml = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnc: 3\n" + NAMES
    files = make_images_and_labels(train, "train/images") | make_images_and_labels(
        val, "valid/images"
    )
    return (
        files
        | make_images_and_labels(test, "test/images")
        | {"data.yaml": yaml, "README.roboflow.txt": "# A"}
    )


def build_moved_from_windows_layout(train, val, test):
    yaml = "train: D:\\work\\pets\\images\\fit\nval: D:\\work\\pets\\images\\check\n" + NAMES
    return (
        make_images_and_labels(train, "images/fit")
        | make_images_and_labels(val, "images/check")
        | {"data.yaml": yaml}
    )


def build_yolov7_lists_layout(train, val, test):
    yaml = "train: ./pets/first.txt\nval: ./pets/second.txt\nnc: 3\n" + NAMES
    files = {"data/pets.yaml": yaml} | make_images_and_labels(train + val + test, "pets/images/all")
    files["pets/first.txt"] = format_list(train, "./images/all/{}.jpg")
    return files | {"pets/second.txt": format_list(val, "./images/all/{}.jpg")}


def build_darknet_layout(train, val, test):
    data = "classes= 3\ntrain  = data/a.txt\nvalid = data/b.list\nnames = data/obj.names\n"
    files = {"data/obj.data": data, "data/obj.names": "\n".join(datasets.CLASSES)}
    files |= make_images(train + val + test, "data/obj") | make_labels(
        train + val + test, "data/obj"
    )
    files["data/a.txt"] = format_list(train, "data/obj/{}.jpg")
    return files | {"data/b.list": format_list(val, "data/obj/{}.jpg")}


def build_darknet_voc_layout(train, val, test):
    """voc_label.py's lists: train.txt joins train and val, and test is what is scored."""
    every, line = train + val + test, "/home/me/VOCdevkit/VOC2007/JPEGImages/{}.jpg"
    files = make_images(every, "VOCdevkit/VOC2007/JPEGImages")
    files |= make_labels(every, "VOCdevkit/VOC2007/labels")
    lists = {"2007_train": train[:3], "2007_val": train[3:], "2007_test": val, "train": train}
    return files | {f"{name}.txt": format_list(image, line) for name, image in lists.items()}


def build_image_sets_layout(train, val, test):
    lists = {"train": train, "val": val, "test": test}
    files = {
        f"ImageSets/Main/{name}.txt": format_list(image, "{}") for name, image in lists.items()
    }
    return files | datasets.to_voc(train + val + test)


def build_coco_layout(train, val, test):
    parts = {"train2017": train, "val2017": val}
    return {
        f"annotations/instances_{name}.json": datasets.to_coco(image)["instances.json"]
        for name, image in parts.items()
    }


def build_cvat_layout(train, val, test):
    text = datasets.to_cvat(train + val + test)["annotations.xml"]
    for subset, samples in {"Train": train, "Validation": val, "Test": test}.items():
        for image in samples:
            text = text.replace(f'name="{image.name}', f'subset="{subset}" name="{image.name}')
    return {"annotations.xml": text}


def build_tensorflow_layout(train, val, test):
    parts = {"all_labels": train + val, "train_labels": train, "test_labels": val}
    return {f"{name}.csv": datasets.to_csv(image)["labels.csv"] for name, image in parts.items()}


def build_keras_yolo3_layout(train, val, test):
    files = datasets.to_lines(train, "2007_train.txt") | datasets.to_lines(val, "2007_val.txt")
    return files | make_images(train + val, "my images")


def build_kitti_layout(train, val, test):
    files = {f"training/{name}": text for name, text in datasets.to_kitti(train + val).items()}
    lists = {
        "ImageSets/train.txt": format_list(train, "{}"),
        "ImageSets/val.txt": format_list(val, "{}"),
    }
    return files | lists | make_images(train + val, "training/image_2")


def build_linked_files_layout(train, val, test):
    files = make_images_and_labels(train + val, "images/all")
    for split, samples in {"train": train, "val": val}.items():
        for path in make_images_and_labels(samples, f"images/{split}"):
            files[path] = Link(f"../all/{path.rpartition('/')[2]}")
    return files


def build_linked_directories_layout(train, val, test):
    files = make_images_and_labels(train, "day1/images") | make_images_and_labels(
        val, "day2/images"
    )
    yaml = "train: train/images\nval: val/images\n" + NAMES
    return files | {"train": Link("day1"), "val": Link("day2"), "data.yaml": yaml}


LAYOUTS = [
    *(
        build_yolov5_layout,
        build_yolov5_voc_layout,
        build_roboflow_layout,
        build_moved_from_windows_layout,
        build_yolov7_lists_layout,
        build_darknet_layout,
        build_darknet_voc_layout,
    ),
    *(
        build_image_sets_layout,
        build_coco_layout,
        build_cvat_layout,
        build_tensorflow_layout,
        build_keras_yolo3_layout,
        build_kitti_layout,
        build_linked_files_layout,
        build_linked_directories_layout,
    ),
]
