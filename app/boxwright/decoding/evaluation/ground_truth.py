"""The images and categories of a COCO annotation file."""

from collections import defaultdict
from pathlib import PureWindowsPath
from typing import Annotated

import msgspec

from boxwright.decoding.labels import get_class_names
from boxwright.errors import InputError, OptionError
from boxwright.io.files import open_file
from boxwright.options import MAX_SIDE
from boxwright.text import decode_text, format_names, quote_value

type _Side = Annotated[float, msgspec.Meta(ge=1, le=MAX_SIDE)]


class TruthImage(msgspec.Struct):
    id: int | str
    width: _Side
    height: _Side
    file_name: str = ""


class TruthCategory(msgspec.Struct):
    id: int
    name: str = ""


class _TruthDocument(msgspec.Struct):
    images: list[TruthImage]
    categories: list[TruthCategory]


class GroundTruth:
    def __init__(self, path: str) -> None:
        with open_file(path) as file:
            text = decode_text(file.read())
        try:
            document = msgspec.json.decode(text, type=_TruthDocument, strict=False)
        except (msgspec.DecodeError, RecursionError) as error:
            message = f"The ground truth {path} is not a COCO annotation file: {error}."
            raise InputError("invalid_ground_truth", message) from None
        self.image_count = len(document.images)
        self.categories = sorted(document.categories, key=lambda category: category.id)
        self._images_by_id = {str(image.id): image for image in document.images}
        self._images_by_name: dict[str, list[TruthImage]] = defaultdict(list)
        for image in document.images:
            file_path = PureWindowsPath(image.file_name)  # it splits at both kinds of slash
            for name in {file_path.name, file_path.stem}:
                self._images_by_name[name].append(image)

    def find_image(self, name: str) -> TruthImage:
        """Return the image whose `file_name`, with or without its suffix, or else id is `name`."""
        images = self._images_by_name.get(name, [])
        if len(images) == 1:
            return images[0]
        image = self._images_by_id.get(name) or self._images_by_id.get(name.lstrip("0") or "0")
        if image and not images:
            return image
        raise InputError(
            "unknown_image",
            f"{len(images)} images of the ground truth have the name {quote_value(name)}; expected "
            "one. Name each file after its image's file_name or id.",
        )

    def match_categories(self, labels: list[str] | None, class_count: int | None) -> list[int]:
        """Return each class's category id: by name if the names agree, or else in order of id.

        A class that the ground truth lacks gets an id that no category has.
        """
        ids_by_name = {
            category.name.strip().casefold(): category.id for category in self.categories
        }
        ids = [category.id for category in self.categories]
        if labels is None and class_count in (None, len(ids)):
            return ids
        names = [name.casefold() for name in labels or get_class_names(["coco"], class_count) or ()]
        is_nested = ids_by_name.keys() >= set(names) or ids_by_name.keys() <= set(names)
        if is_nested and len(ids_by_name) == len(ids) and class_count in (None, len(names)):
            return [ids_by_name.get(name, min(ids, default=0) - 1) for name in names]
        if labels and len(names) == len(ids):
            pairs = zip(names, ids, strict=True)
            if all(
                ids_by_name.get(name, category_id) == category_id for name, category_id in pairs
            ):
                return ids
        raise OptionError(
            "invalid_option",
            f"The model's {class_count or len(names)} classes do not match the ground truth's "
            f"{len(ids)} categories ({format_names(ids_by_name)}). Give labels, each class's "
            "category name, or category_ids, each class's category id.",
            ["labels", "category_ids"],
        )
