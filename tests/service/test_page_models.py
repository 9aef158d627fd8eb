"""Every model decodes from the web page by its suggestion buttons, one job after another."""

import json
import re

import numpy as np

import boxwright
from benchmarks import dense_inputs
from tests.reference import encoding

YOLOV8_ALIASES = {"yolov9", "yolov10", "yolo11", "yolo12"}
# The outputs of these models do not depend on the input's size, so no suggestion can supply it.
MODELS_WITHOUT_SIZE_SUGGESTION = {"detr", "rt-detr", "boxes"}
MAX_STEP_COUNT = 4


def generate_tensors(model):
    if model in encoding.TENSORS:
        return encoding.encode_heatmaps(model, [(4, 6, 14, 20, 1)], 3, (32, 32))
    if model == "centerface":
        values = {"537": [0], "538": [2, 2], "539": [0, 0], "540": [0.5] * 10}
        tensors = {
            name: np.tile(np.float32(row)[:, None, None], (1, 1, 16, 16))
            for name, row in values.items()
        }
        tensors["537"][0, 0, 8, 8] = 0.9
        return tensors
    if model in encoding.YOLOS:
        boxes, rng = [(41, 50, 124, 151, 1)], np.random.default_rng(0)
        heads = encoding.encode_yolo(encoding.YOLOS[model], boxes, 3, (256, 256), rng)
    elif model in ("yolov8", "yolo26"):
        heads = dense_inputs.generate_yolov8_heads()
        heads = dense_inputs.convert_to_yolo26_heads(heads) if model == "yolo26" else heads
    else:
        return dense_inputs.generate_case(model)[0]
    return {f"output{index}": head for index, head in enumerate(heads)}


def follow_suggestions(tab, model):
    """Press the suggestions that name `model` or no model, until there is a result."""
    seen_messages = set()
    while message := tab.wait_until_idle().locator(".message").text_content():
        assert message not in seen_messages and len(seen_messages) < MAX_STEP_COUNT, message
        seen_messages.add(message)
        matches = [
            index
            for index, text in enumerate(tab.list_suggestions())
            if re.findall(r"Model: ([\w-]+)", text) in ([], [model])
        ]
        if matches:
            tab.locator(".message .suggestions button").nth(matches[0]).click()
        else:
            assert model in MODELS_WITHOUT_SIZE_SUGGESTION, message
            assert "input_size" in tab.list_marked_fields()
            tab.submit_option("input_size", 640)


def test_suggestions_decode_all_models(decode_tab, subtests, tmp_path):
    models = decode_tab.get_field("model").locator("option").all_text_contents()[1:]
    for model in (model for model in models if model not in YOLOV8_ALIASES):
        with subtests.test(model):
            tensors = generate_tensors(model)
            np.savez(path := tmp_path / f"{model}.npz", **tensors)
            follow_suggestions(decode_tab.add_files(path), model)
            response = json.loads(decode_tab.download_file("#download-json")[1])
            assert response["options"]["model"] == model
            form_values = decode_tab.locator("form").evaluate("form => [...new FormData(form)]")
            options = {name: value for name, value in form_values if value}
            [expected] = boxwright.decode(tensors, **options).images
            assert len(expected) > 0
            assert [
                row["box"] for row in response["images"][0]["detections"]
            ] == expected.xyxy.tolist()
            path.unlink()
