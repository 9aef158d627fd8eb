"""YOLOv5n (v6), with the parameter names of the published checkpoint."""

import math
import pickle
import types

import torch
from torch import nn
from torch.nn import functional

STRIDES = (8, 16, 32)
ANCHORS_PER_LEVEL = 3
BACKBONE_DEPTH = 10


class ConvBlock(nn.Module):
    def __init__(self, in_channels, out_channels, kernel_size=1, stride=1):
        super().__init__()
        padding = (kernel_size - 1) // 2
        self.conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, bias=False)
        self.bn = nn.BatchNorm2d(out_channels, eps=1e-3, momentum=0.03)
        self.bn.num_batches_tracked = None  # unused, and it costs a kernel launch per step

    def forward(self, features):
        return functional.silu(self.bn(self.conv(features)))


class Bottleneck(nn.Module):
    def __init__(self, channels, residual):
        super().__init__()
        self.cv1, self.cv2 = ConvBlock(channels, channels), ConvBlock(channels, channels, 3)
        self.residual = residual

    def forward(self, features):
        output = self.cv2(self.cv1(features))
        return output + features if self.residual else output


class CspBlock(nn.Module):
    def __init__(self, in_channels, out_channels, depth=1, residual=False):
        super().__init__()
        hidden = out_channels // 2
        self.cv1, self.cv2 = ConvBlock(in_channels, hidden), ConvBlock(in_channels, hidden)
        self.cv3 = ConvBlock(out_channels, out_channels)
        self.m = nn.Sequential(*(Bottleneck(hidden, residual) for _ in range(depth)))

    def forward(self, features):
        return self.cv3(torch.cat([self.m(self.cv1(features)), self.cv2(features)], 1))


class PyramidPooling(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.cv1, self.cv2 = ConvBlock(channels, channels // 2), ConvBlock(2 * channels, channels)

    def forward(self, features):
        pooled = [self.cv1(features)]
        for _ in range(3):
            pooled.append(functional.max_pool2d(pooled[-1], 5, 1, 2))
        return self.cv2(torch.cat(pooled, 1))


class Yolov5n(nn.Module):
    """Maps images (B, 3, S, S), or the backbone's maps, to logits (B, priors, 5 + classes).

    Priors are ordered by level, row, column and anchor.
    """

    def __init__(self, class_count):
        super().__init__()
        layers = {
            0: ConvBlock(3, 16, 6, 2),
            1: ConvBlock(16, 32, 3, 2),
            2: CspBlock(32, 32, 1, residual=True),
            3: ConvBlock(32, 64, 3, 2),
            4: CspBlock(64, 64, 2, residual=True),
            5: ConvBlock(64, 128, 3, 2),
            6: CspBlock(128, 128, 3, residual=True),
            7: ConvBlock(128, 256, 3, 2),
            8: CspBlock(256, 256, 1, residual=True),
            9: PyramidPooling(256),
            10: ConvBlock(256, 128),
            13: CspBlock(256, 128),
            14: ConvBlock(128, 64),
            17: CspBlock(128, 64),
            18: ConvBlock(64, 64, 3, 2),
            20: CspBlock(128, 128),
            21: ConvBlock(128, 128, 3, 2),
            23: CspBlock(256, 256),
        }
        self.model = nn.ModuleList(layers.get(index, nn.Identity()) for index in range(24))
        self.class_count = class_count
        self.heads = nn.ModuleList(
            nn.Conv2d(8 * stride, ANCHORS_PER_LEVEL * (5 + class_count), 1) for stride in STRIDES
        )
        # YOLOv5's priors: 8 objects in a 640 px image, and nearly uniform classes.
        for head, stride in zip(self.heads, STRIDES, strict=True):
            bias = head.bias.data.view(ANCHORS_PER_LEVEL, -1)
            bias[:, 4] += math.log(8 * (stride / 640) ** 2)
            bias[:, 5:] += math.log(0.6 / (class_count - 0.99999))

    def extract_features(self, images):
        """Return the backbone's maps at the three strides."""
        outputs = [images]
        for layer in self.model[:BACKBONE_DEPTH]:
            outputs.append(layer(outputs[-1]))
        return outputs[5], outputs[7], outputs[10]

    def forward(self, *inputs):
        layers, features = self.model, inputs if len(inputs) > 1 else self.extract_features(*inputs)
        top = layers[10](features[2])
        lateral = layers[14](layers[13](merge_upsampled(top, features[1])))
        fine = layers[17](merge_upsampled(lateral, features[0]))
        medium = layers[20](torch.cat([layers[18](fine), lateral], 1))
        coarse = layers[23](torch.cat([layers[21](medium), top], 1))
        outputs = [
            head(level).permute(0, 2, 3, 1).reshape(len(top), -1, 5 + self.class_count)
            for head, level in zip(self.heads, (fine, medium, coarse), strict=True)
        ]
        return torch.cat(outputs, 1).float()


def merge_upsampled(coarse, fine):
    with torch.autocast(coarse.device.type, enabled=False):  # autocast would upsample in float32
        return torch.cat([functional.interpolate(coarse, scale_factor=2.0), fine], 1)


class CheckpointUnpickler(pickle.Unpickler):
    """Loads YOLOv5's own classes as plain modules, so that its code is not needed."""

    def find_class(self, module, name):
        return nn.Module if module.startswith("models.") else super().find_class(module, name)


def load_pretrained(weights_path, class_count):
    """Build a network with the backbone and neck of yolov5n.pt, and new heads."""
    pickle_module = types.ModuleType("checkpoint_pickle")
    pickle_module.Unpickler = CheckpointUnpickler
    checkpoint = torch.load(weights_path, "cpu", pickle_module, weights_only=False)
    weights = checkpoint["model"].state_dict()
    network = Yolov5n(class_count)
    for name, tensor in network.model.state_dict(prefix="model.").items():
        tensor.copy_(weights[name])
    return network
