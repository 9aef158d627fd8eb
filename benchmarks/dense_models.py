"""Speed and peak memory of decoding each dense model, beside its usual post-processing."""

import tracemalloc
from functools import partial

import numpy as np

import boxwright
from benchmarks import dense_baselines, dense_inputs, dense_yolo
from benchmarks.measuring import (
    COLUMNS,
    MB,
    print_row,
    print_table_header,
    report_speedup,
    report_time_ratio,
)

TIMING = {"rounds": 5, "seconds": 0.08}
MAX_MEMORY_RATIO = 2
NUMPY_BASELINE = "dense NumPy (our baseline)"
TUNED_BASELINE = "tuned NumPy and OpenCV (our baseline)"
# model: (name of the real case, baseline label, baseline builder)
BASELINES = {
    "yolov6": (None, NUMPY_BASELINE, dense_baselines.build_yolov6_decoder),
    "yolox": ("yolox", NUMPY_BASELINE, dense_baselines.build_yolox_decoder),
    "detr": ("detr", "transformers", dense_baselines.build_transformers_decoder),
    "rt-detr": (None, "transformers", dense_baselines.build_transformers_decoder),
    "retinanet": (None, "torchvision", dense_baselines.build_torchvision_decoder),
    "ssd300": (None, "torchvision", dense_baselines.build_torchvision_decoder),
    "retinaface": ("retinaface", NUMPY_BASELINE, dense_baselines.build_retinaface_decoder),
    "boxes": ("boxes_ultraface", NUMPY_BASELINE, dense_baselines.build_boxes_decoder),
    "blazeface": ("blazeface", NUMPY_BASELINE, dense_baselines.build_blaze_decoder),
    "blazepalm": (None, NUMPY_BASELINE, dense_baselines.build_blaze_decoder),
    "scrfd": ("scrfd", NUMPY_BASELINE, dense_baselines.build_scrfd_decoder),
    "nanodet": ("nanodet", NUMPY_BASELINE, dense_baselines.build_nanodet_decoder),
    "nanodet-plus": ("nanodet_plus", NUMPY_BASELINE, dense_baselines.build_nanodet_decoder),
    "ssd-mobilenet": ("ssd_mobilenet", NUMPY_BASELINE, dense_baselines.build_tensorflow_decoder),
    "efficientdet": ("efficientdet", NUMPY_BASELINE, dense_baselines.build_tensorflow_decoder),
}


def _bind_yolo(model, arrays, **options):
    tensors = {f"output{index}": array for index, array in enumerate(arrays)}
    return partial(boxwright.decode, tensors, model=model, input_size=640, **options)


def _find_decode_error(decode):
    try:
        decode()
    except boxwright.BoxwrightError as error:
        return f"not decoded: {str(error)[:80]}"
    return None


def _find_skip_reason(decode, decode_baseline):
    """Return why the two decoders cannot be compared, or None if they keep the same scores."""
    if decode_error := _find_decode_error(decode):
        return decode_error
    if decode_baseline is None:
        return "skipped: the library is not installed"
    scores, expected = decode().images[0].confidence, decode_baseline()
    if len(scores) != len(expected) or not np.allclose(scores, expected, atol=1e-5):
        return f"RESULTS DIFFER: {len(scores)} detections against {len(expected)}"
    return None


def _compare_speed(case, decode, label, decode_baseline, target):
    if reason := _find_skip_reason(decode, decode_baseline):
        print_row(case, "", label, "", reason, "")
    else:
        report_speedup(case, decode, label, decode_baseline, target, **TIMING)


def _compare_yolo_models(data_directory):
    """Print the YOLO table, and return its `boxwright.decode` calls by case."""
    real_heads = dense_inputs.load_yolov8_heads(data_directory)
    heads = real_heads or dense_inputs.generate_yolov8_heads()
    export = dense_inputs.convert_to_export(heads)
    crowd = dense_inputs.convert_to_export(dense_inputs.generate_yolov8_heads(object_count=300))
    yolo26_heads = dense_inputs.convert_to_yolo26_heads(heads)
    finished_rows = dense_inputs.convert_to_finished_rows(export)
    pose = dense_inputs.convert_to_pose_export(export)
    decoders = {
        "yolov8, raw heads": _bind_yolo("yolov8", heads, iou_threshold=0.7),
        "yolov8, export": _bind_yolo("yolov8", [export], iou_threshold=0.7),
        "yolov8, 300 generated objects": _bind_yolo("yolov8", [crowd], iou_threshold=0.7),
        "yolov8, pose": _bind_yolo("yolov8", [pose], iou_threshold=0.7, num_keypoints=17),
        "yolo26, raw heads": _bind_yolo("yolo26", yolo26_heads, nms="none", multi_label=True),
        "yolo26, finished rows": _bind_yolo("yolo26", [finished_rows]),
    }
    build_head, build_nms = dense_yolo.build_ultralytics_head, dense_yolo.build_ultralytics_nms
    decode_tuned = dense_yolo.decode_yolov8_export_tuned
    source = "derived from YOLOv8n's outputs" if real_heads else "generated"
    print_table_header(f"Decoding anchor-free YOLO at 640 ({source})", *COLUMNS)
    for case, label, decode_baseline, target in [
        ("yolov8, raw heads", "Ultralytics", build_head(heads, 16), 30),
        ("yolov8, export", "Ultralytics", build_nms(export), 2),
        ("yolov8, export", TUNED_BASELINE, partial(decode_tuned, export), 1),
        ("yolov8, 300 generated objects", "Ultralytics", build_nms(crowd), None),
        ("yolov8, 300 generated objects", TUNED_BASELINE, partial(decode_tuned, crowd), None),
        ("yolov8, pose", "Ultralytics", build_nms(pose, class_count=1), 3),
        ("yolo26, raw heads", "Ultralytics", build_head(yolo26_heads, 1), 3),
        ("yolo26, finished rows", "Ultralytics", build_nms(finished_rows), 3),
    ]:
        _compare_speed(case, decoders[case], label, decode_baseline, target)
    case, label = "yolov8, raw heads", "sparse NumPy with no checks or NMS (our baseline)"
    if decode_error := _find_decode_error(decoders[case]):
        print_row(case, "", label, "", decode_error, "")
    else:
        decode_sparse = partial(dense_yolo.decode_yolov8_heads_sparse, heads)
        report_time_ratio(case, decoders[case], label, decode_sparse, 1.5, **TIMING)
    return decoders


def _compare_other_models(data_directory):
    """Print the table of BASELINES, and return its `boxwright.decode` calls by case."""
    print_table_header("Decoding other dense models", *COLUMNS)
    decoders = {}
    for model, (case_name, label, build_baseline) in BASELINES.items():
        real_case = case_name and dense_inputs.load_case(data_directory, case_name)
        tensors, options = real_case or dense_inputs.generate_case(model)
        case = f"{model}, {'real' if real_case else 'generated'}"
        decoders[case] = partial(boxwright.decode, tensors, **options)
        _compare_speed(case, decoders[case], label, build_baseline(tensors, options), 3)
    return decoders


def _report_peak_memory(decoders):
    print_table_header("Peak memory of a repeated decode", "Case", "Tensors", "Ratio", "Target")
    for case, decode in decoders.items():
        if _find_decode_error(decode):
            continue
        tensor_bytes = sum(array.nbytes for array in decode.args[0].values())
        tracemalloc.start()
        decode()
        ratio = tracemalloc.get_traced_memory()[1] / tensor_bytes
        tracemalloc.stop()
        target = f"{MAX_MEMORY_RATIO}x{' MISSED' * (ratio >= MAX_MEMORY_RATIO)}"
        print_row(case, f"{tensor_bytes / MB:.3f} MB", f"{ratio:.2f}x their size", target)


def run_suite(inputs):
    decoders = _compare_yolo_models(inputs.real) | _compare_other_models(inputs.real)
    _report_peak_memory(decoders)
