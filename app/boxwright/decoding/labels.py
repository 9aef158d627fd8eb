"""Class names and COCO category ids."""

import os
from collections.abc import Mapping
from typing import Any

from boxwright.decoding.options import DecodeOptions
from boxwright.errors import InputError, Notice, OptionError
from boxwright.io.files import open_file
from boxwright.limits import Limits
from boxwright.text import decode_text

_BUILTIN_NAMES = {
    "voc": "aeroplane,bicycle,bird,boat,bottle,bus,car,cat,chair,cow,diningtable,dog,horse,"
    "motorbike,person,pottedplant,sheep,sofa,train,tvmonitor",
    "coco": "person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,"
    "fire hydrant,stop sign,parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,"
    "giraffe,backpack,umbrella,handbag,tie,suitcase,frisbee,skis,snowboard,sports ball,kite,"
    "baseball bat,baseball glove,skateboard,surfboard,tennis racket,bottle,wine glass,cup,fork,"
    "knife,spoon,bowl,banana,apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,chair,"
    "couch,potted plant,bed,dining table,toilet,tv,laptop,mouse,remote,keyboard,cell phone,"
    "microwave,oven,toaster,sink,refrigerator,book,clock,vase,scissors,teddy bear,hair drier,"
    "toothbrush",
}
_COCO_IDS = sorted(set(range(1, 91)) - {12, 26, 29, 30, 45, 66, 68, 69, 71, 83})
# By class count. TensorFlow's COCO models keep the unused ids; torchvision's also keep id 0.
_COCO_CATEGORY_IDS = {80: _COCO_IDS, 90: list(range(1, 91)), 91: list(range(91))}
_COCO_NAMES = dict(zip(_COCO_IDS, _BUILTIN_NAMES["coco"].split(","), strict=True))
_DOCUMENT_SUFFIXES = (".yaml", ".yml", ".json")
_FILE_SUFFIXES = (".txt", ".names", ".labels", *_DOCUMENT_SUFFIXES)


def read_labels_option(values: Mapping[str, Any]) -> Mapping[str, Any]:
    """Replace a path in `values["labels"]` by the file's class names.

    It opens local paths, so it must never receive the values of an HTTP request.
    """
    path = values.get("labels")
    is_file_name = isinstance(path, str) and path.lower().endswith(_FILE_SUFFIXES)
    if path is None or not (is_file_name or isinstance(path, os.PathLike)):
        return values
    limits = Limits.from_environment()
    with open_file(path) as file:
        content = file.read(limits.max_config_bytes + 1)
    limits.check_limit("max_config_bytes", len(content), "Bytes in the labels file")
    text = decode_text(content)
    if os.fspath(path).lower().endswith(_DOCUMENT_SUFFIXES):
        return {**values, "labels": _parse_document(text, path)}
    return {**values, "labels": [line.strip() for line in text.strip().splitlines()]}


def _parse_document(text: str, path: object) -> Any:
    """Return the list or mapping of names in a YAML or JSON document."""
    import json

    import yaml

    try:
        # BaseLoader keeps names such as `no` and `007` as text.
        is_json = str(path).lower().endswith(".json")
        document = json.loads(text) if is_json else yaml.load(text, yaml.BaseLoader)
    except ValueError, RecursionError, yaml.YAMLError:
        document = None
    if isinstance(document, dict):
        document = document.get("names") or document.get("id2label") or document
    names = list(document.values()) if isinstance(document, dict) else document
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise InputError(
            "invalid_labels",
            f"labels={path} is not a valid list of names or mapping of class ids to names, at its "
            "top level or under `names` or `id2label`.",
            ["labels"],
        )
    return document


def get_class_names(labels: list[str] | None, class_count: int | None = None) -> list[str] | None:
    """Expand `coco` or `voc` for a model of `class_count` classes. Other labels are unchanged."""
    if labels == ["coco"]:
        category_ids = _COCO_CATEGORY_IDS.get(class_count or 0, _COCO_IDS)
        return [_COCO_NAMES.get(category_id, "N/A") for category_id in category_ids]
    if labels == ["voc"]:
        return ["background"] * (class_count == 21) + _BUILTIN_NAMES["voc"].split(",")
    return labels


def resolve_category_ids(
    options: DecodeOptions, class_count: int | None, warnings: list[Notice]
) -> list[int]:
    """Return the COCO category id of each class."""
    if options.category_ids:
        return options.category_ids
    coco_ids = _COCO_CATEGORY_IDS.get(class_count or 0)
    if coco_ids and options.labels is None:
        message = (
            f"category_ids are COCO's own, since the model has {class_count} classes. If the "
            "ground truth has other ids, give category_ids."
        )
        warnings.append(Notice("assumed_category_ids", message))
        return coco_ids
    names = get_class_names(options.labels, class_count) or []
    if coco_ids and len(names) == len(coco_ids):
        pairs = zip(coco_ids, names, strict=True)
        if all(_COCO_NAMES.get(category_id, name) == name for category_id, name in pairs):
            return coco_ids
    numberings = [range(start, start + class_count) for start in (1, 0) if class_count]
    raise OptionError(
        "invalid_option",
        "format=coco needs category_ids, the ground truth's category id for each class: datasets "
        "number their categories from 0, from 1 or with gaps. For COCO's ids, give labels=coco.",
        ["category_ids"],
        [{"category_ids": ",".join(map(str, ids))} for ids in numberings] or [{"labels": "coco"}],
    )


def check_one_per_class(options: DecodeOptions, class_count: int) -> None:
    """Check that `labels` and `category_ids` have one entry for each class."""
    labels = get_class_names(options.labels, class_count)
    for name, values in (("labels", labels), ("category_ids", options.category_ids)):
        if values and len(values) != class_count:
            raise OptionError(
                "invalid_option",
                f"Option {name} has {len(values)} entries, and the tensors have {class_count} "
                "classes.",
                [name],
                [{name: None}] if options.format == "json" else [],
            )
