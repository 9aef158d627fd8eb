"""The anchors job, sent to a server."""

import io
import os
from contextlib import suppress
from dataclasses import replace
from tempfile import TemporaryFile
from typing import IO

import numpy as np

from boxwright.anchors.input_boxes import to_size_rows
from boxwright.anchors.options import AnchorOptions
from boxwright.anchors.plan import build_plan
from boxwright.anchors.result import AnchorResult, get_result_adapter
from boxwright.anchors.source import Source
from boxwright.annotations.containers.base import Container
from boxwright.annotations.containers.local import open_local
from boxwright.annotations.containers.paths import ANNOTATION_SUFFIXES, IMAGE_SUFFIXES
from boxwright.client.connection import RESULT_PARSE_ERRORS, Connection, build_query
from boxwright.client.packing import pack_directory
from boxwright.errors import InputError
from boxwright.io.files import open_file
from boxwright.limits import Limits
from boxwright.text import normalize_file_name


def fit_anchors(server: Connection, source: Source, options: AnchorOptions) -> AnchorResult:
    options = build_plan(options).options  # refuses conflicting options before the upload
    if isinstance(source, str | os.PathLike):
        if directory := open_local(source, Limits.from_environment()):
            return _fit_directory(server, directory, options)
        with open_file(source) as file:
            return _fit_file(server, normalize_file_name(os.path.basename(source)), file, options)
    if isinstance(source, bytes | bytearray | memoryview):
        return _fit_file(server, "upload", io.BytesIO(source), options)
    np.save(array_file := io.BytesIO(), to_size_rows(source))
    return _fit_file(server, "sizes.npy", array_file, options)


def _fit_directory(
    server: Connection, directory: Container, options: AnchorOptions
) -> AnchorResult:
    def fit_packed(with_image_sizes: bool) -> AnchorResult:
        with TemporaryFile() as file:
            pack_directory(directory, file, with_image_sizes=with_image_sizes)
            return _fit_file(server, "folder.zip", file, options)

    # Images are slow to open, and only YOLO labels under resize=stretch do not need their sizes.
    has_only_text = directory.by_suffix.keys() & ANNOTATION_SUFFIXES == {"txt"}
    if has_only_text and directory.list_files(*IMAGE_SUFFIXES) and options.resize == "stretch":
        with suppress(InputError):
            if (result := fit_packed(with_image_sizes=False)).dataset.format == "yolo":
                return result
    return fit_packed(with_image_sizes=True)


def _fit_file(
    server: Connection, name: str, file: IO[bytes], options: AnchorOptions
) -> AnchorResult:
    # attach=json requests the JSON of the job that `format` implies, with that format attached.
    query = build_query(options.model_copy(update={"attach": [*(options.attach or ()), "json"]}))
    content = server.post_request("anchors", params=query, files={"file": (name, file)})
    try:
        result = get_result_adapter().validate_json(content)
    except RESULT_PARSE_ERRORS:
        raise server.build_response_error(200) from None
    if not {"json", "configs", options.format} & {*(options.attach or ()), "png", "svg"}:
        for name in [name for name in result.attachments if name.endswith(options.format)]:
            del result.attachments[name]  # `render` writes a text format, as for a local result
    restored = {"attach": options.attach, "config": options.config}  # the echo has no content
    return replace(result, options=result.options.model_copy(update=restored))
