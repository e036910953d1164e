import pytest
import torch

from eigensieve.kernel.affine import affine
from oracle import assert_close


@pytest.mark.parametrize("rows", [3, 600], ids=["small", "large"])
@pytest.mark.parametrize("bias_shape", [None, (), (90,)])
@pytest.mark.parametrize("scale", [0.0, 0.3, 1.0])
def test_either_library_gives_the_product_on_strided_views(rows, bias_shape, scale):
    x, weight = torch.randn(100, 2 * rows).T[::2], torch.randn(101, 90).T[:, 1:]
    bias = None if bias_shape is None else torch.randn(bias_shape)
    expected = scale * x.double() @ weight.double().T + (0 if bias is None else bias.double())
    assert_close(affine(x, weight, bias, scale).double(), expected, 1e-5)
