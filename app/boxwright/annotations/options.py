"""The options that select which boxes are read."""

from typing import Annotated, Literal

from pydantic import Field

from boxwright.options import AS_TEXT, COMMA_SEPARATED, Options, Size

FormatName = Literal["voc", "coco", "cvat", "labelme", "csv", "lines", "yolo", "kitti"]
YoloRows = Literal["box", "polygon", "score-first"]
_NameList = Annotated[list[str], COMMA_SEPARATED, Field(min_length=1), AS_TEXT]


class ReadingOptions(Options):
    split: _NameList | None = Field(
        None, description="Splits to fit: train,val or all. Default: all that is not held out."
    )
    classes: _NameList | None = Field(None, description="Read only these classes: cat,dog")
    include: str | None = Field(
        None, max_length=1000, description="Read only files or directories that match this glob."
    )
    difficult: bool = Field(True, description="Keep objects that are marked difficult.")
    crowd: bool | None = Field(
        None,
        description="Keep regions that are marked as a crowd. Default: exclude them, unless they "
        "are most of a COCO dataset, which is an error.",
    )
    image_size: Size | None = Field(
        None, description="Image size, as WxH, for annotations that carry none."
    )
    annotations: FormatName | None = Field(
        None, description="Annotation format. Default: detected."
    )
    yolo_rows: YoloRows | None = Field(
        None,
        description="The layout of a YOLO row with over five numbers: a box and extra values, a "
        "polygon, or a score and then a box. Default: detected.",
    )
    class_column: str | None = Field(
        None,
        max_length=200,
        description="The heading of a CSV's class column, or none. Default: detected.",
    )
