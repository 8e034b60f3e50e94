import pytest
import torch

from dejascan.models.imaging.convolutions import Narrowing, Pointwise, Widening


@pytest.mark.parametrize(
    ("kind", "inputs", "outputs", "size"),
    [(Widening, 3, 16, 3), (Pointwise, 16, 8, 1), (Narrowing, 16, 1, 3)],
)
def test_a_layer_gives_what_the_plain_one_gives(kind, inputs, outputs, size):
    torch.manual_seed(0)
    layer, given = kind(inputs, outputs, size, padding=size // 2), torch.randn(2, inputs, 5, 6, 7)
    torch.testing.assert_close(layer(given), torch.nn.Conv3d.forward(layer, given))
