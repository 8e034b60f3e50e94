"""Layers that give what `nn.Conv3d` gives, several times as fast on a CPU.

Its kernels want eight channels or more, which lie last in memory. These layers keep to that.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import conv3d, linear, pad


class Widening(nn.Conv3d):
    """A 3×3×3 layer with few inputs. It takes the three taps along x for further inputs."""

    def forward(self, given: Tensor) -> Tensor:
        padded = pad(given, (0, 0, 0, 0, 1, 1))
        taps = torch.cat([padded[:, :, :-2], given, padded[:, :, 2:]], 1)
        taps = taps.contiguous(memory_format=torch.channels_last_3d)
        weight = self.weight.transpose(1, 2).flatten(1, 2)[:, :, None]
        return conv3d(taps, weight, self.bias, padding=(0, 1, 1))


class Pointwise(nn.Conv3d):
    """A 1×1×1 layer."""

    def forward(self, given: Tensor) -> Tensor:
        return linear(given.movedim(1, -1), self.weight.flatten(1), self.bias).movedim(-1, 1)


class Narrowing(nn.Conv3d):
    """A 3×3×3 layer with one output. Each tap along x is first an output of its own."""

    def forward(self, given: Tensor) -> Tensor:
        taps = conv3d(given, self.weight.transpose(0, 2), padding=1)
        assert self.bias is not None
        return taps[:, :1, :-2] + taps[:, 1:2, 1:-1] + taps[:, 2:, 2:] + self.bias
