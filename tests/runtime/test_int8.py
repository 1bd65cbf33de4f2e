import pytest
import torch

from tunefork.runtime import int8

pytestmark = pytest.mark.skipif(not int8.usable(), reason="this PyTorch has no int8 products")


def randoms(*shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator) for shape in shapes]


def error(x, weight, bias=None):
    """Of each row, relative to its size."""
    exact = torch.nn.functional.linear(x, weight, bias)
    return (int8.linear(x, int8.quantize(weight), bias) - exact).norm(dim=1) / exact.norm(dim=1)


@pytest.mark.parametrize("width", [256, 48, 33])
def test_rows_of_any_size_are_each_right_to_about_a_percent(width, monkeypatch):
    monkeypatch.setattr(int8, "VALUES_AT_ONCE", 500)
    x, weight, bias = randoms((7, width), (90, width), (90,))
    assert error(x * 10.0 ** torch.arange(-3, 4)[:, None], weight).max() < 0.02
    assert error(x, weight, 30 * bias).max() < 0.01


def test_the_largest_products_do_not_saturate():
    first = (torch.arange(64) < 64 // int8.ROTATED_TOGETHER).float()  # rotated, all its values are the largest
    assert error(torch.stack([first, -first]), torch.stack([first, -first])).max() < 0.01


def test_a_huge_feature_that_the_weights_hardly_read_does_not_drown_the_others():
    x, weight = randoms((5, 256), (64, 256))
    x[:, 3], weight[:, 3] = 300, weight[:, 3] / 300
    assert error(x, weight).max() < 0.03


def test_zeros_stay_zeros_and_what_is_not_a_number_shows():
    x, weight = randoms((3, 32), (4, 32))
    x[0], x[1, 5], weight[2], weight[:, 7] = 0, torch.nan, 0, 0
    y = int8.linear(x, int8.quantize(weight), None)
    assert y[0].abs().max() < 1e-12 and y[1].isnan().all() and y[2].isfinite().all() and y[2, 2] == 0


def test_a_row_does_not_depend_on_its_neighbours():
    x, weight = randoms((40, 128), (64, 128))
    x[1:] *= 1000
    weights = int8.quantize(weight)
    torch.testing.assert_close(int8.linear(x[:1], weights, None), int8.linear(x, weights, None)[:1])
