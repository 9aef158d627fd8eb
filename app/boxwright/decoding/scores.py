"""Logits and probabilities."""

import math

import numpy as np

from boxwright.geometry.boxes import FloatArray
from boxwright.tensors.sort_keys import compute_value_range
from boxwright.tensors.tensor import Tensor

PROBABILITY_TOLERANCE = 0.05  # how far quantization may push a probability outside [0, 1]
_ROUNDING_TOLERANCE = 1e-9  # more than a sigmoid's rounding error
_LEADING_COUNT = 16


def compute_sigmoid(logits: FloatArray) -> FloatArray:
    scores: FloatArray = 1 / (1 + np.exp(-logits))
    return scores


def to_scores(values: FloatArray, probabilities: bool) -> FloatArray:
    return np.minimum(np.maximum(values, 0), 1) if probabilities else compute_sigmoid(values)


def compute_value_threshold(score: float, probabilities: bool) -> float:
    """Return a stored value slightly below the one that gives `score`."""
    score *= 1 - _ROUNDING_TOLERANCE
    if probabilities:
        return score
    return math.log(score / (1 - score)) if score else -math.inf


def read_leading_values(tensor: Tensor) -> list[float]:
    values: list[float] = tensor.dequantize(tensor.values.flat[:_LEADING_COUNT]).tolist()
    return values


def contains_probabilities(tensor: Tensor) -> bool:
    """Return whether all values lie in [0, 1]. The first few nearly always rule out logits."""
    if min(read_leading_values(tensor)) < -PROBABILITY_TOLERANCE:
        return False
    low, high = compute_value_range(tensor)
    return low >= -PROBABILITY_TOLERANCE and high <= 1 + PROBABILITY_TOLERANCE
