"""The validation errors that both jobs' options share."""

import pytest

import boxwright
from boxwright.limits import Limits

SIZES = [[10, 20], [30, 40], [50, 90]]


def capture_error(**options):
    with pytest.raises(boxwright.OptionError) as caught:
        boxwright.fit_anchors(SIZES, **options)
    return caught.value


def test_error_names_every_invalid_option():
    error = capture_error(k="nine", input_size="wide", seed=1)
    assert (error.option_names, error.suggestions) == (["k", "input_size"], [])
    assert "k='nine'" in error.detail and "input_size='wide'" in error.detail


@pytest.mark.parametrize(
    ("options", "suggestion"),
    [
        ({"methd": "kmeans"}, {"methd": None, "method": "kmeans"}),
        ({"method": "k-means"}, {"method": "kmeans"}),
        ({"method": "KMeans", "sort": "widht"}, {"method": "kmeans", "sort": "width"}),
    ],
)
def test_suggestion_corrects_misspelling(options, suggestion):
    assert capture_error(k=1, **options).suggestions == [suggestion]
    corrected = {name: value for name, value in (options | suggestion).items() if value}
    assert boxwright.fit_anchors(SIZES, k=1, **corrected).anchors.tolist() == [[30, 40]]


def test_limits_follow_environment_changes(monkeypatch):
    assert Limits.from_environment().max_batch == 1024
    monkeypatch.setenv("BOXWRIGHT_MAX_BATCH", "3")
    assert Limits.from_environment().max_batch == 3
    monkeypatch.setenv("BOXWRIGHT_MAX_BATCH", "-3")
    with pytest.raises(boxwright.OptionError, match="BOXWRIGHT_MAX_BATCH"):
        Limits.from_environment()
