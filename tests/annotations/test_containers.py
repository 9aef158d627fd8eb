import gzip
import io
import os
import struct
import subprocess
import sys
import tarfile
import zipfile
import zlib

import pytest

import boxwright
from tests.helpers import count_warnings, get_corners, make_image, make_voc_xml, read_annotations
from tests.reference import datasets
from tests.reference.datasets import Link, pack_tar, pack_zip, write_files

FILES = datasets.to_voc(datasets.make_random_dataset(0))
PACKERS = {
    "stored": lambda files: pack_zip(files, zipfile.ZIP_STORED),
    "deflate": pack_zip,
    "bzip2": lambda files: pack_zip(files, zipfile.ZIP_BZIP2),
    "lzma": lambda files: pack_zip(files, zipfile.ZIP_LZMA),
    "tar": lambda files: pack_tar(files, "w"),
    "zstd": lambda files: pack_zip(files, zipfile.ZIP_ZSTANDARD),
    "tar.gz": pack_tar,
    "tar.zst": lambda files: pack_tar(files, "w:zst"),
    "tar.xz": lambda files: pack_tar(files, "w:xz"),
    "tar.bz2": lambda files: pack_tar(files, "w:bz2"),
}


@pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)
def test_archives_return_same_boxes(pack):
    extra_files = {
        "__MACOSX/a.xml": "x",
        "Annotations/._a.xml": "x",
        ".git/a.xml": make_voc_xml((1, 1, 5, 5)),
    }
    dataset = read_annotations(
        pack({f"./data/{name}": text for name, text in (FILES | extra_files).items()})
    )
    assert (get_corners(dataset), dataset.warnings) == (get_corners(read_annotations(FILES)), [])


def test_zip_reads_zip64(monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    data = pack_zip(FILES)
    monkeypatch.undo()
    assert b"PK\x06\x06" in data
    assert get_corners(read_annotations(data)) == get_corners(read_annotations(FILES))


def test_local_paths_handle_link_cycle_and_single_file(tmp_path):
    write_files(FILES, tmp_path)
    (tmp_path / "Annotations/loop").symlink_to(tmp_path)
    assert boxwright.fit_anchors(tmp_path).fit == boxwright.fit_anchors(pack_zip(FILES)).fit
    single = boxwright.fit_anchors(tmp_path / "Annotations/img000000.xml", k=1)
    assert single.dataset.boxes == FILES["Annotations/img000000.xml"].count("<object>")


def set_encryption_flag(data):
    flags = data.index(b"PK\x01\x02") + 8
    return data[:flags] + b"\x01" + data[flags + 1 :]


UNSUPPORTED_INPUTS = {
    "empty": (b"", "empty"),
    "rar": (b"Rar!\x1a\x07\x01\x00", "RAR archive. Unpack"),
    "7z": (b"7z\xbc\xaf\x27\x1c", "7z archive. Unpack"),
    "encrypted": (set_encryption_flag(pack_zip(FILES)), "without a password"),
    "images only": (pack_zip({"a.jpg": make_image((9, 9))}), "only images"),
    "zip in a zip": (pack_zip({"a.zip": pack_zip(FILES)}), "inner one"),
    "empty zip": (pack_zip({}), "Files in the input: none"),
    "self-extracting zip": (b"MZ" + bytes(200) + pack_zip(FILES), "self-extracting"),
    "first part of a zip": (b"PK\x07\x08" + pack_zip(FILES)[:2000], "split zip"),
    "middle part of a zip": (pack_zip(FILES)[1000:3000], "part of a split"),
    "last part of a zip": (pack_zip(FILES)[2000:], "last part of a split"),
    "truncated zip": (pack_zip(FILES)[:-30], "truncated"),
    "truncated tar.gz": (pack_tar(FILES)[:-4], "truncated"),
    "tar truncated between members": (
        pack_tar({"a.xml": make_voc_xml((1, 1, 5, 5))}, "w")[:1024],
        "truncated",
    ),
    "truncated tar.zst": (pack_tar(FILES, "w:zst")[:-4], "truncated"),
    "corrupt tar.xz": (pack_tar(FILES, "w:xz")[:40] + bytes(999), "corrupt"),
    "no objects": (pack_zip({"a.xml": make_voc_xml()}), "no objects"),
}


@pytest.mark.parametrize(("data", "advice"), UNSUPPORTED_INPUTS.values(), ids=UNSUPPORTED_INPUTS)
def test_unsupported_input_reports_fix(data, advice):
    with pytest.raises(boxwright.InputError, match=advice):
        boxwright.fit_anchors(data)


def test_zip_skips_entry_with_bad_checksum():
    data = pack_zip(
        {"a.xml": make_voc_xml((1, 1, 5, 5)), "b.xml": make_voc_xml((1, 1, 77, 5))},
        zipfile.ZIP_STORED,
    )
    dataset = read_annotations(data.replace(b">77<", b">78<"))
    assert (get_corners(dataset), count_warnings(dataset)) == ([[1, 1, 5, 5]], {"damaged_file": 1})


def test_zip_bounds_entry_by_declared_size():
    data = bytearray(pack_zip({"a.xml": make_voc_xml((1, 1, 5, 5)), "bomb.xml": b" " * 5_000_000}))
    struct.pack_into("<I", data, data.rindex(b"PK\x01\x02") + 24, 100)
    assert count_warnings(read_annotations(bytes(data))) == {"damaged_file": 1}


@pytest.mark.parametrize("pack", [pack_zip, pack_tar])
@pytest.mark.parametrize(
    ("setting", "value"),
    [("MAX_ENTRIES", 11), ("MAX_ANNOTATION_BYTES", 3000), ("MAX_ANNOTATION_FILE_BYTES", 400)],
)
def test_limit_errors_name_setting(monkeypatch, pack, setting, value):
    monkeypatch.setenv(f"BOXWRIGHT_{setting}", str(value))
    with pytest.raises(boxwright.LimitError, match=f"{value:,} .BOXWRIGHT_{setting}"):
        boxwright.fit_anchors(pack(FILES))


@pytest.mark.parametrize(
    ("kind", "error"),
    [(tarfile.REGTYPE, boxwright.LimitError), (tarfile.XHDTYPE, boxwright.InputError)],
)
def test_tar_rejects_oversized_header_early(kind, error):
    member = tarfile.TarInfo("a.bin")
    member.size, member.type = 7 << 30, kind
    with pytest.raises(error):
        boxwright.fit_anchors(gzip.compress(member.tobuf() + bytes(1 << 20)))


def test_tar_ignores_external_link(tmp_path):
    (tmp_path / "outside.xml").write_text(make_voc_xml((1, 1, 5, 5)))
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w") as archive:
        link = tarfile.TarInfo("a.xml")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "outside.xml")
        archive.addfile(link)
    with pytest.raises(boxwright.InputError, match="No usable box"):
        read_annotations(output.getvalue())


@pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)
@pytest.mark.parametrize(
    ("suffix", "image"),
    [
        ("jpg", make_image((100, 80))),
        ("JPG", make_image((80, 100), orientation=6, icc_profile=bytes(100_000))),
        *((name, make_image((100, 80), name)) for name in ("png", "bmp", "webp", "tiff", "gif")),
        ("png", make_image((80, 100), "png", orientation=8)),
        ("webp", make_image((80, 100), "webp", orientation=6)),
        ("tif", make_image((80, 100), "tiff", orientation=6)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_image_header_supplies_missing_size(pack, suffix, image):
    files = {"labels/a.xml": make_voc_xml((1, 1, 5, 5), size=(0, 0)), f"images/a.{suffix}": image}
    assert read_annotations(pack(files), image_size=(7, 7)).table.image_wh.tolist() == [[100, 80]]


def test_equal_image_names_match_by_directory():
    files = {f"labels/{split}/a.txt": f"0 .5 .5 .{len(split)} .5" for split in ("train", "val")}
    files |= {"images/train/a.jpg": make_image((30, 20)), "images/val/a.jpg": make_image((50, 40))}
    table = read_annotations(files, split=["all"], resize="letterbox").table
    assert table.image_wh.tolist() == [[30, 20], [50, 40]]


def test_filename_tag_locates_image():
    xml = make_voc_xml((1, 1, 5, 5), size=None).replace(
        "<object>", "<filename>b.jpg</filename><object>"
    )
    files = {"a.xml": xml, "b.jpg": make_image((30, 20))}
    assert read_annotations(files).table.image_wh.tolist() == [[30, 20]]
    assert read_annotations(files | {"a.jpg": make_image((50, 40))}).table.image_wh.tolist() == [
        [50, 40]
    ]


def test_large_tar_uses_second_pass(monkeypatch):
    monkeypatch.setattr("boxwright.annotations.containers.tar_archive._MAX_FIRST_PASS_BYTES", 2000)
    assert get_corners(read_annotations(pack_tar(FILES))) == get_corners(read_annotations(FILES))


def test_reader_escapes_non_utf8_file_names(tmp_path):
    path = tmp_path / os.fsdecode("狗.xml".encode("gbk"))
    path.write_text(make_voc_xml((1, 1, 5, 5), (1, 1, 1, 1)))
    for source in (path, tmp_path):
        assert b"%B9%B7.xml" in boxwright.fit_anchors(source, k=1).render()


def test_reader_never_assumes_image_size():
    files = {"a.xml": make_voc_xml((1, 1, 5, 5)), "b.xml": make_voc_xml((1, 1, 6, 6), size=None)}
    assert count_warnings(read_annotations(files)) == {"missing_image_size": 1}
    assert read_annotations(files, image_size=(9, 7)).table.image_wh.tolist() == [[100, 80], [9, 7]]
    with pytest.raises(boxwright.InputError, match="image_size=WxH"):
        boxwright.fit_anchors(b"0 .5 .5 .2 .2", k=1, resize="letterbox")


def test_pixel_boxes_need_size_only_for_resize():
    files = {"a.xml": make_voc_xml((1, 1, 5, 5), size=None)}
    dataset = read_annotations(files, "none")
    assert (get_corners(dataset), dataset.table.image_wh.tolist()) == ([[1, 1, 5, 5]], [[0, 0]])
    for resize in ("stretch", "letterbox", "shortest"):
        with pytest.raises(boxwright.InputError, match=r"images, or give image_size.*resize=none"):
            read_annotations(files, resize)


def test_reader_skips_label_without_image():
    files = dict.fromkeys(["labels/x/a.txt", "labels/x/b.txt"], "0 .5 .5 .2 .2")
    files |= dict.fromkeys(["images/x/a.ppm", "images/y/b.ppm"], make_image((30, 20), "ppm"))
    dataset = read_annotations(files, "letterbox")
    assert dataset.table.image_wh.tolist() == [[30, 20]]
    assert [notice.examples for notice in dataset.warnings] == [["labels/x/b.txt"]]


def test_invalid_exif_implies_no_rotation():
    image = make_image((30, 20), exif=b"Exif\0\0not a TIFF header")
    dataset = read_annotations({"a.txt": "0 .5 .5 .2 .2", "a.jpg": image}, "letterbox")
    assert dataset.table.image_wh.tolist() == [[30, 20]]


def make_files_with_images(boxes, image):
    """Each is declared 80 wide and 100 high."""
    files = {f"{row}.xml": make_voc_xml(box, size=(80, 100)) for row, box in enumerate(boxes)}
    return files | {f"{row}.jpg": image for row in range(len(boxes))}


def test_image_header_corrects_transposed_size():
    dataset = read_annotations(
        make_files_with_images([(1, 1, 9, 9), (60, 1, 95, 9)], make_image((100, 80)))
    )
    assert (dataset.table.image_wh.tolist(), get_corners(dataset)[1][2]) == ([[100, 80]] * 2, 95)
    assert count_warnings(dataset) == {"swapped_size": 2}


def test_boxes_reveal_single_transposed_size():
    files = make_files_with_images([(1, 1, 9, 9)] * 99, make_image((80, 100)))
    files |= {
        "50.xml": make_voc_xml((60, 1, 95, 9), size=(80, 100)),
        "50.jpg": make_image((100, 80)),
    }
    assert count_warnings(read_annotations(files)) == {"swapped_size": 1}


def test_boxes_before_exif_rotation_keep_declared_size():
    dataset = read_annotations(
        make_files_with_images([(1, 1, 9, 9), (1, 60, 9, 95)], make_image((80, 100), orientation=6))
    )
    assert (dataset.table.image_wh.tolist(), count_warnings(dataset)) == (
        [[80, 100]] * 2,
        {"turned_image": 2},
    )


def test_tar_resolves_hard_links_and_chains():
    output, text = io.BytesIO(), make_voc_xml((1, 1, 5, 5)).encode()
    with tarfile.open(fileobj=output, mode="w:gz") as archive:
        for name, kind, target in [
            ("./train/b.xml", tarfile.SYMTYPE, "../links/a.xml"),
            ("./blobs/3f2a", tarfile.REGTYPE, ""),
            ("./links/a.xml", tarfile.LNKTYPE, "./blobs/3f2a"),
            ("./links/up", tarfile.SYMTYPE, ".."),
            ("./links/loop.xml", tarfile.SYMTYPE, "loop.xml"),
        ]:
            member = tarfile.TarInfo(name)
            member.type, member.linkname, member.size = kind, target, 0 if target else len(text)
            archive.addfile(member, io.BytesIO(text))
    dataset = read_annotations(output.getvalue())
    assert dataset.table.files == ["links/a.xml", "train/b.xml"]
    assert count_warnings(dataset) == {"unrecognised_file": 1, "broken_link": 1}


@pytest.mark.parametrize("pack", [pack_zip, pack_tar])
@pytest.mark.parametrize("limit", [("MAX_ENTRIES", "50"), ("MAX_ANNOTATION_BYTES", "40000")])
def test_link_targets_count_toward_limits(pack, limit, monkeypatch):
    monkeypatch.setenv(f"BOXWRIGHT_{limit[0]}", limit[1])
    assert boxwright.fit_anchors(pack(FILES), k=1)
    with pytest.raises(boxwright.LimitError):
        boxwright.fit_anchors(pack(FILES | {f"{row}": Link("Annotations") for row in range(9)}))


@pytest.mark.parametrize("with_unicode_path", [True, False])
def test_zip_preserves_shift_jis_backslash_byte(with_unicode_path):
    name, entry, output = (
        "labels/表.txt".encode("shift_jis"),
        zipfile.ZipInfo("labels/@@.txt"),
        io.BytesIO(),
    )
    if with_unicode_path:
        field = struct.pack("<BI", 1, zlib.crc32(name)) + "labels/表.txt".encode()
        entry.extra = struct.pack("<HH", 0x7075, len(field)) + field
    with zipfile.ZipFile(output, "w") as archive:
        archive.writestr(entry, "0 .5 .5 .2 .2")
    files = read_annotations(output.getvalue().replace(b"labels/@@.txt", name)).table.files
    assert files == ["labels/表.txt" if with_unicode_path else "labels/%95%5C.txt"]


@pytest.mark.parametrize(
    "pack", [pack_zip, pack_tar, lambda files: next(iter(files.values())).encode()]
)
def test_large_file_reads_by_slices(pack, tmp_path, monkeypatch):
    monkeypatch.setattr("boxwright.io.files._MAX_PRELOAD_BYTES", 0)
    (path := tmp_path / "upload").write_bytes(data := pack(FILES))
    assert boxwright.fit_anchors(path, k=1).render() == boxwright.fit_anchors(data, k=1).render()


TRUNCATION_SCRIPT = """
import os, sys, boxwright
from boxwright.annotations.containers.zip_archive import ZipContainer

def truncate_then_read(self, paths, read=ZipContainer.read_files):
    os.truncate(sys.argv[1], 0)
    return read(self, paths)

ZipContainer.read_files = truncate_then_read
try:
    boxwright.fit_anchors(sys.argv[1])
except boxwright.InputError as error:
    print(error)
"""


def test_concurrent_truncation_raises_error(tmp_path):
    path = tmp_path / "large.zip"
    path.write_bytes(pack_zip({"video.mp4": bytes(40 << 20)} | FILES, zipfile.ZIP_STORED))
    outcome = subprocess.run([sys.executable, "-c", TRUNCATION_SCRIPT, path], capture_output=True)
    assert (outcome.returncode, b"was truncated" in outcome.stdout) == (0, True)


def test_directory_ignores_link_to_ancestor(tmp_path):
    files = {
        "set/a.xml": make_voc_xml((1, 1, 5, 5)),
        "other/b.xml": make_voc_xml((1, 1, 9, 9)),
        "set/up": Link(".."),
    }
    assert boxwright.fit_anchors(write_files(files, tmp_path) / "set", k=1).dataset.boxes == 1


def remove_tar_magic(header):
    header = header[:148] + b" " * 8 + header[156:257] + bytes(255)
    return header[:148] + b"%06o\0 " % sum(header) + header[156:]


def test_tar_accepts_v7_header_and_volume_label():
    data = pack_tar({"a.xml": make_voc_xml((1, 1, 5, 5))}, "w")
    label = tarfile.TarInfo("Backup of May")
    label.type = b"V"
    for prefix in (b"", remove_tar_magic(label.tobuf())):
        dataset = read_annotations(prefix + remove_tar_magic(data[:512]) + data[512:])
        assert (get_corners(dataset), dataset.warnings) == ([[1, 1, 5, 5]], [])


def test_directory_limit_counts_reread_file_once(tmp_path, monkeypatch):
    files = {f"labels/{index}.txt": "0 .5 .5 .2 .2" for index in range(2500)}
    files["train.txt"] = "".join(f"images/{index}.jpg\n" for index in range(2500))  # read twice
    size = sum(map(len, files.values()))
    monkeypatch.setenv("BOXWRIGHT_MAX_ANNOTATION_BYTES", str(size))
    assert boxwright.fit_anchors(write_files(files, tmp_path), k=1).dataset.boxes == 2500
    monkeypatch.setenv("BOXWRIGHT_MAX_ANNOTATION_BYTES", str(size - 1))
    with pytest.raises(boxwright.LimitError, match="MAX_ANNOTATION_BYTES"):
        boxwright.fit_anchors(tmp_path, k=1)


def test_empty_local_file_reports_its_name(tmp_path):
    with pytest.raises(boxwright.InputError, match=r"^a.zip is empty \(0 bytes\)") as caught:
        boxwright.fit_anchors(write_files({"a.zip": ""}, tmp_path) / "a.zip")
    assert "curl" not in str(caught.value)


def test_letterbox_requires_sizes_of_nearly_all_images():
    labels = {f"labels/{index}.txt": "0 .5 .5 .2 .2" for index in range(100)}
    images = [(f"images/{index}.jpg", make_image((30, 20))) for index in range(90)]
    assert len(read_annotations(labels | dict(images), "letterbox").table.files) == 90
    with pytest.raises(boxwright.InputError, match="95 of 100 images have no size") as caught:
        read_annotations(labels | dict(images[:5]), "letterbox")
    assert caught.value.option_names == ["image_size"]
