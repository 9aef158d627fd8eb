"""The annotation formats. To add one, write a module with `parse_files` and add a row here.

`parse_files(files, context)` converts a batch of (path, bytes) pairs to one `AnnotationTable`. It
raises `FormatMismatchError` if any file has another format, and `ParseError` if any is invalid. The
caller then divides the batch to isolate that file, so a parser can treat a batch as one array.
"""

from typing import NamedTuple


class FormatSpec(NamedTuple):
    """`name` is also the module name. `suffixes` starts with the usual suffix."""

    name: str
    suffixes: tuple[str, ...]
    file_per_image: bool
    has_class_ids: bool = False


# In order of preference, for inputs that contain the same images in several formats.
FORMATS = (
    FormatSpec("voc", ("xml",), file_per_image=True),
    FormatSpec("coco", ("json",), file_per_image=False),
    FormatSpec("cvat", ("xml",), file_per_image=False),
    FormatSpec("labelme", ("json",), file_per_image=True),
    FormatSpec("csv", ("csv", "tsv", "txt"), file_per_image=False),
    FormatSpec("yolo", ("txt",), file_per_image=True, has_class_ids=True),
    FormatSpec("lines", ("txt",), file_per_image=False, has_class_ids=True),
    FormatSpec("kitti", ("txt",), file_per_image=True),
)
