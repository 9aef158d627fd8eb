"""One batch entry at one scale: its peaks, and the other tensors' values at them."""

from dataclasses import dataclass

import numpy as np

from boxwright.decoding.heatmap.peaks import Peaks
from boxwright.decoding.plan import DecodeContext
from boxwright.geometry.boxes import FloatArray
from boxwright.tensors.binding import TensorSpec
from boxwright.tensors.tensor import Tensor


@dataclass(slots=True)
class MapView:
    tensors: dict[str, Tensor]  # by role: (batch, channels, H, W)
    batch_index: int
    peaks: dict[str, Peaks]  # by the role of their heatmap
    context: DecodeContext
    has_default_bias: bool  # whether the caller left center_bias unset

    def read_channels(self, role: str, peaks: Peaks) -> FloatArray:
        """Return a tensor's (N, channels) values at N peaks."""
        tensor = self.tensors[role]
        return tensor.dequantize(tensor.values[self.batch_index, :, peaks.y, peaks.x])

    def read_pairs(self, spec: TensorSpec, peaks: Peaks) -> FloatArray:
        """Like `read_channels`, with x first in each pair of channels whatever `axes` is."""
        values = self.read_channels(spec.role, peaks)
        if self.context.options.axes == "yx" and values.shape[1] > 1:
            return values.take(np.arange(values.shape[1]) ^ 1, 1)
        return values
