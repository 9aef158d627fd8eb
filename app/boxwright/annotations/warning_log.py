"""Warnings about skipped or repaired input, with counts and examples."""

from collections.abc import Iterable
from itertools import chain, islice

import numpy as np

from boxwright.annotations.table import AnnotationTable
from boxwright.errors import Notice
from boxwright.geometry.boxes import BoolMask
from boxwright.text import truncate_text

_MAX_EXAMPLES = 5
_MESSAGES = {
    "damaged_file": "Damaged files were skipped.",
    "unrecognised_file": "Files with no annotations, or in an unsupported format, were ignored.",
    "broken_link": "Links whose target is not a file of the input were skipped.",
    "predictions": "A detector's predictions under runs/ were excluded. Read them with split=all.",
    "unused_splits": "Dataset configs and image lists were ignored because they match no "
    "annotation, or only those of a better match.",
    "unmatched_path": "Some split paths in the dataset config match no annotation.",
    "in_no_split": "Images that are in no split were excluded. Read them with split=all.",
    "nested_folder": "Files in subdirectories of an Annotations directory were excluded. "
    "Select them with include.",
    "repeated_entry": "The archive has duplicate paths. The last entry of each was read.",
    "duplicate_image": "Duplicate images with identical boxes were counted once.",
    "annotated_twice": "Several files give different boxes for one image name, and all were "
    "counted. If they are versions of the same labels, select one with include.",
    "stale_labels": "Superseded copies of the labels, such as labels_old beside labels, were "
    "excluded. Select them with include.",
    "listed_image_missing": "The split lists images that have no annotations.",
    "missing_image_size": "Images of unknown size were skipped. Include the images, or give "
    "image_size.",
    "size_from_image": "Missing image sizes were read from the images.",
    "swapped_size": "Sizes with width and height swapped were replaced by the images' sizes.",
    "turned_image": "Some images are rotated by 90 degrees relative to their boxes. The declared "
    "size was kept. Check that training undoes the rotation.",
    "size_from_option": "Missing image sizes were taken from image_size.",
    "crowd_region": "Crowd regions were excluded. Keep them with crowd=true.",
    "ignored_region": "Regions marked ignore were excluded.",
    "ambiguous_row": "Rows that may be a polygon, or a box with extra values, were skipped. "
    "Select their layout with yolo_rows.",
    "not_a_box": "Points, lines and objects with no box were excluded.",
    "unknown_image": "Boxes that belong to no image of their file were skipped.",
    "unreadable_box": "Boxes with a missing or invalid number were skipped.",
    "swapped_corners": "Boxes with swapped corners were reordered.",
    "clipped_box": "Boxes that extend outside the image were clipped.",
    "empty_box": "Boxes with no area inside the image were skipped.",
    "class_list": "Class lists that are damaged, or differ from the selected one, were ignored.",
    "similar_class_names": "Some class names differ only in case, width or a final period. They "
    "count as separate classes, as they do in training.",
    "name_encoding": "Some class names are not UTF-8, so their bytes appear as %XX. Save the "
    "files as UTF-8.",
}


class WarningLog:
    """Merges warnings that have the same code and message."""

    def __init__(self) -> None:
        self._warnings: dict[tuple[str, str], Notice] = {}

    @property
    def warnings(self) -> list[Notice]:
        return list(self._warnings.values())

    def add_warning(self, code: str, count: int, examples: Iterable[str], text: str = "") -> None:
        """Add `count` occurrences. `text` replaces the default message of `code`."""
        if count:
            text = text or _MESSAGES[code]
            previous = self._warnings.get((code, text), Notice(code, text, 0))
            examples = islice(chain(previous.examples, examples), _MAX_EXAMPLES)
            truncated = [truncate_text(example, 300) for example in examples]
            self._warnings[code, text] = Notice(code, text, previous.count + count, truncated)

    def add_files(self, code: str, paths: list[str], text: str = "") -> None:
        self.add_warning(code, len(paths), paths, text)

    def add_images(self, code: str, table: AnnotationTable, image_mask: BoolMask) -> None:
        indices = np.flatnonzero(image_mask)
        self.add_warning(code, len(indices), map(table.describe_image, indices))

    def add_boxes(self, code: str, table: AnnotationTable, mask: BoolMask, text: str = "") -> None:
        indices = table.image[mask]
        examples = map(table.describe_image, dict.fromkeys(indices[:10_000].tolist()))
        self.add_warning(code, len(indices), examples, text)
