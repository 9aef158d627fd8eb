"""Parsing the candidate files, selecting one format, and reporting the remaining files."""

from collections import Counter

from boxwright.annotations.containers.base import Container
from boxwright.annotations.containers.paths import IGNORED_SUFFIXES, IMAGE_SUFFIXES, get_directory
from boxwright.annotations.discovery.classification import ClassifiedFiles, find_unknown_files
from boxwright.annotations.formats import FORMATS
from boxwright.annotations.formats.dispatch import FileParser, ParseResult, ParseResultsByFormat
from boxwright.annotations.warning_log import WarningLog
from boxwright.errors import InputError, OptionError
from boxwright.text import format_names

_SAMPLE_SIZE = 16  # files per directory
# The first format in FORMATS that annotates this fraction of the best format's images is selected.
_MIN_COVERAGE = 0.9
_ARCHIVE_SUFFIXES = {"zip", "tar", "gz", "tgz", "zst", "rar", "7z"}


def parse_annotations(
    parser: FileParser, files: ClassifiedFiles, requested_format: str | None
) -> ParseResultsByFormat:
    """Parse the annotation files. A suffix that cannot be selected is only sampled."""
    results = ParseResultsByFormat(FORMATS)
    for suffix, paths in files.annotations.items():
        if not paths:
            continue
        formats = [spec for spec in FORMATS if suffix in spec.suffixes]
        formats.sort(key=lambda spec: spec.suffixes.index(suffix))
        if requested_format:
            is_candidate = any(spec.name == requested_format for spec in formats)
        else:
            best_count = max(map(ParseResult.count_annotated_images, results.values()))
            is_candidate = best_count < _MIN_COVERAGE * len(paths)
        sample, remainder = (paths, []) if is_candidate else _sample_paths(paths)
        parsed = parser.parse_paths(sample, formats)
        if remainder:
            best = max(parsed.values(), key=ParseResult.count_annotated_images)
            if not best.count_annotated_images():
                parsed.unparsed_files |= dict.fromkeys(remainder, "")
            elif best.format.file_per_image or requested_format:
                best.paths += remainder
            else:  # files with many images each can still reach the coverage
                parsed.merge_results(parser.parse_paths(remainder, formats))
        results.merge_results(parsed)
    # An empty file is accepted by the first format tried, but may belong to the selected one.
    if selected := select_format(results, requested_format):
        for result in results.values():
            if result is not selected and result.paths and not result.count_annotated_images():
                results.merge_results(parser.parse_paths(result.paths, [selected.format]))
    return results


def select_format(
    results: ParseResultsByFormat, requested_format: str | None
) -> ParseResult | None:
    """Return `None` if the requested format, or every format, has no boxes."""
    names = [requested_format] if requested_format else list(results)
    counts = {name: results[name].count_annotated_images() for name in names}
    min_count = max(_MIN_COVERAGE * max(counts.values()), 1)
    return next((results[name] for name in names if counts[name] >= min_count), None)


def report_skipped_files(
    container: Container,
    files: ClassifiedFiles,
    results: ParseResultsByFormat,
    selected_format: str,
    log: WarningLog,
) -> None:
    for name, result in results.items():
        if name != selected_format and result.count_annotated_images():
            message = (
                f"The input was read as {selected_format}, and its {name} files were excluded. "
                f"Read those with annotations={name}."
            )
            log.add_files("other_format", result.paths, message)
    invalid_files, unknown_files = _list_unparsed_files(container, results)
    log.add_files("damaged_file", invalid_files)
    log.add_files("unrecognised_file", unknown_files)
    for code, paths in files.excluded.items():
        log.add_files(code, paths)
    log.add_files("broken_link", container.broken_links)
    log.add_files("repeated_entry", container.overwritten_paths)


def build_no_boxes_error(
    container: Container,
    files: ClassifiedFiles,
    results: ParseResultsByFormat,
    requested_format: str | None,
) -> InputError | OptionError:
    if names := [name for name, result in results.items() if result.count_annotated_images()]:
        return OptionError(
            "no_match",
            f"annotations={requested_format} matches no file with boxes. "
            f"Formats found: {format_names(names)}.",
            ["annotations"],
            [{"annotations": name} for name in names],
        )
    suffixes = sorted(container.by_suffix.keys() - IGNORED_SUFFIXES - {""})
    counts = Counter({suffix: len(container.by_suffix[suffix]) for suffix in suffixes})
    invalid_files, unknown_files = _list_unparsed_files(container, results)
    suggestions = []
    if invalid_files and len(invalid_files) >= len(unknown_files):
        cause = f"Skipped: {format_names(invalid_files, max_count=3)}."
    elif container.broken_links:
        cause = f"Links with no target in the input: {format_names(container.broken_links, 3)}."
    elif files.excluded["predictions"]:
        cause = "Predictions under runs/ are read only with split=all or include."
        suggestions = [{"split": "all"}]
    elif counts.keys() & _ARCHIVE_SUFFIXES:
        cause = "Nested archives are not opened. Send the inner one."
    elif unknown_files:
        cause = (
            f"{unknown_files[0]} is in a format that Boxwright does not read. "
            f"Supported formats: {format_names(results)}."
        )
    elif any(result.paths for result in results.values()):
        cause = "The annotation files list no objects."
    elif counts and counts.keys() <= IMAGE_SUFFIXES:
        cause = "It contains only images. Add the annotation files from the labelling tool."
    else:
        cause = (
            "It contains no annotation file. To read YOLO labels from elsewhere on disk, give the "
            "path of the dataset's yaml or .data file."
        )
    summary = format_names(f"{count:,} .{suffix}" for suffix, count in counts.most_common())
    message = f"No usable box was found. Files in the input: {summary}. {cause}"
    return InputError("no_boxes", message, ["split"] if suggestions else [], suggestions)


def _list_unparsed_files(
    container: Container, results: ParseResultsByFormat
) -> tuple[list[str], list[str]]:
    """Return the invalid files, each with its error, and the files of no known format."""
    unparsed = sorted(results.unparsed_files.items())
    invalid_files = [f"{path}: {error}" for path, error in unparsed if error]
    unknown_files = [path for path, error in unparsed if not error]
    return invalid_files, unknown_files + find_unknown_files(container)


def _sample_paths(paths: list[str]) -> tuple[list[str], list[str]]:
    """Return the first files of each directory, and the remainder."""
    counts: Counter[str] = Counter()
    sample: list[str] = []
    remainder: list[str] = []
    for path in paths:
        counts[directory := get_directory(path)] += 1
        (sample if counts[directory] <= _SAMPLE_SIZE else remainder).append(path)
    return sample, remainder
