"""Reading a dataset: discovery, split resolution and validation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from boxwright.annotations.containers.base import Container
from boxwright.annotations.containers.paths import get_image_key, get_suffix, normalize_slashes
from boxwright.annotations.discovery import class_lists, format_selection
from boxwright.annotations.discovery.classification import (
    ClassifiedFiles,
    classify_files,
    format_directories,
)
from boxwright.annotations.discovery.dataset_configs import DatasetConfig, read_dataset_configs
from boxwright.annotations.formats.dispatch import FileParser, ParseResult, Progress
from boxwright.annotations.formats.parsing import ParseContext
from boxwright.annotations.options import ReadingOptions
from boxwright.annotations.splits.duplicates import DuplicateDetector
from boxwright.annotations.splits.image_index import ImageIndex
from boxwright.annotations.splits.sources import resolve_config_splits, resolve_splits
from boxwright.annotations.splits.split_selection import ALL, SplitSelector
from boxwright.annotations.table import AnnotationTable, concatenate_tables
from boxwright.annotations.validation.cleaning import clean_table
from boxwright.annotations.validation.image_sizes import ImageSizeResolver
from boxwright.annotations.warning_log import WarningLog
from boxwright.errors import InputError, Notice
from boxwright.geometry.boxes import BoolMask


class Dataset(NamedTuple):
    """The boxes to fit (`table`) and to score on (`held_out`).

    Every box has ordered corners and a positive area, and lies inside its image.
    """

    table: AnnotationTable
    fitted_splits: list[str]
    held_out: AnnotationTable | None
    held_out_split: str | None
    format: str
    class_count: int
    splits: list[str]
    folders: list[str]
    warnings: list[Notice]


@np.errstate(all="ignore")  # NaN and overflow in a file are counted in warnings
def read_dataset(
    container: Container, options: ReadingOptions, resize: str, progress: Progress
) -> Dataset:
    """Read the boxes that `options` select. `resize` determines which need an image size."""
    log, requested_splits = WarningLog(), [name.lower() for name in options.split or ()]
    read_all = ALL in requested_splits
    configs = read_dataset_configs(container, log)
    config_files = {path for config in configs for path in config.files.values()}
    files = classify_files(container, config_files, options.include, read_all)
    keypoint_value_counts = {config.keypoint_value_count for config in configs} - {0}
    context = ParseContext(options.yolo_rows, options.class_column, keypoint_value_counts)
    parser = FileParser(container, context, progress)
    # A trainer reads the YOLO labels that its config names, not the files that they came from.
    prefers_yolo = not (options.annotations or read_all) and _has_yolo_config(
        container, files, configs
    )
    result = _parse_dataset(parser, files, options.annotations, prefers_yolo, log)
    # With split=all, the input would give the same images.
    is_complete = (
        not (prefers_yolo and result.format.name == "yolo") and not files.excluded["predictions"]
    )

    table = concatenate_tables(result.tables)
    image_keys = [
        get_image_key(normalize_slashes(name))
        if name
        else path[path.rfind("/") + 1 : path.rfind(".")].lower()
        for name, path in zip(table.image_names, table.files, strict=True)
    ]
    index = ImageIndex(container, table.files, table.image_names, image_keys)
    split_log = WarningLog() if read_all else log
    splits = resolve_config_splits(index, configs, split_log)
    if result.format.has_class_ids:
        lists = class_lists.read_class_lists(container, files.class_lists, configs, log)
        active_path = splits.config_path if splits else ""
        table, class_count = class_lists.name_class_ids(table, lists, active_path, log)
    else:
        class_lists.check_class_column(table, options.class_column)
        is_csv = result.format.name == "csv"
        class_count = class_lists.count_named_classes(table, options.classes or (), is_csv)
    class_lists.check_class_names(table, options.classes or (), log)
    splits = splits or resolve_splits(table, index, files.image_lists, requested_splits, split_log)

    duplicates = DuplicateDetector(table, image_keys)
    selector = SplitSelector(table, splits, duplicates, log)
    selection = selector.select_splits(requested_splits, is_complete)
    sizes = ImageSizeResolver(container, options.image_size, resize)

    def clean_images(image_mask: BoolMask, log: WarningLog) -> AnnotationTable:
        if options.include != "*":
            image_mask = duplicates.exclude_stale_images(image_mask, log)
        unique = duplicates.deduplicate_images(image_mask, log)
        return clean_table(unique, options, sizes, result.format.name, log)

    fitted, held_out = clean_images(selection.fitted_mask, log), None
    if selection.held_out_mask is not None:
        # A fault in the held-out split never stops the fit, and is reported separately.
        name, held_out_log = selection.held_out_name, WarningLog()
        try:
            held_out = clean_images(selection.held_out_mask, held_out_log)
        except InputError as error:
            message = f"The {name} split was not scored. {error}"
            log.add_warning("held_out_unusable", int(selection.held_out_mask.sum()), [], message)
        for warning in held_out_log.warnings if held_out else ():
            message = f"In the {name} split: {warning.message}"
            log.add_warning(f"held_out_{warning.code}", warning.count, warning.examples, message)
    return Dataset(
        table=fitted,
        fitted_splits=selection.fitted_names,
        held_out=held_out,
        held_out_split=selection.held_out_name if held_out else None,
        format=result.format.name,
        class_count=class_count,
        splits=sorted(splits.by_name),
        folders=format_directories(files.directories[get_suffix(result.paths[0])]),
        warnings=log.warnings,
    )


def _has_yolo_config(
    container: Container, files: ClassifiedFiles, configs: Sequence[DatasetConfig]
) -> bool:
    """Return whether a config matches the text files, in an input that also has other formats."""
    paths = files.annotations["txt"]
    if not (configs and 0 < len(paths) < sum(map(len, files.annotations.values()))):
        return False
    index = ImageIndex(container, paths, [""] * len(paths), list(map(get_image_key, paths)))
    return resolve_config_splits(index, configs, WarningLog()) is not None


def _parse_dataset(
    parser: FileParser,
    files: ClassifiedFiles,
    requested_format: str | None,
    prefers_yolo: bool,
    log: WarningLog,
) -> ParseResult:
    for name in ("yolo", None) if prefers_yolo else (requested_format,):
        results = format_selection.parse_annotations(parser, files, name)
        if result := format_selection.select_format(results, name):
            format_selection.report_skipped_files(
                parser.container, files, results, result.format.name, log
            )
            return result
    raise format_selection.build_no_boxes_error(parser.container, files, results, requested_format)
