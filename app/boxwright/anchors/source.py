"""The input of the anchors job: annotations in a container, or an array of sizes."""

import os
from functools import partial

from numpy.typing import ArrayLike

from boxwright.anchors.options import AnchorOptions
from boxwright.annotations.containers import open_bytes
from boxwright.annotations.containers.local import open_local
from boxwright.annotations.formats.dispatch import Progress
from boxwright.annotations.pipeline import read_dataset
from boxwright.io import npy
from boxwright.io.files import Buffer, open_buffer, open_file
from boxwright.limits import Limits

Source = str | os.PathLike[str] | bytes | bytearray | memoryview | ArrayLike


def read_source(
    source: Source, name: str, options: AnchorOptions, limits: Limits, progress: Progress
) -> object:
    """Return a `Dataset`, or else an object that the caller converts to an array."""
    assert options.resize
    read = partial(read_dataset, options=options, resize=options.resize, progress=progress)

    def read_bytes(data: Buffer, name: str) -> object:
        if data[: len(npy.MAGIC)] == npy.MAGIC:
            return npy.read_npy(name or "upload", data[:])
        return read(open_bytes(data, name, limits))

    if isinstance(source, bytes | bytearray | memoryview):
        return read_bytes(memoryview(source), name)
    if not isinstance(source, str | os.PathLike):
        return source
    if files := open_local(source, limits):
        return read(files)
    with open_file(source) as file:
        return read_bytes(open_buffer(file), os.path.basename(source))
