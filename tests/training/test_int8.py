import numpy as np
import pytest
import torch

from stapes_models import cell
from stapes_models.network import Network, Shape
from stapes_models.nn import LSTMP
from stapes_models.products import EXACT
from stapes_models.training.int8 import Int8Products


def relative_error(found, expected):
    return float((found - expected).norm() / expected.norm())


@pytest.mark.parametrize(
    ("count", "inputs", "outputs"), [(1, 32, 32), (700, 45, 288), (130, 7, 64), (9, 64, 20)]
)
def test_products_are_close_to_exact(count, inputs, outputs):
    torch.manual_seed(0)
    rows, weight = torch.randn(count, inputs), torch.randn(inputs, outputs)
    bias, d_y = torch.randn(outputs), torch.randn(count, outputs)
    products, total = Int8Products(), d_y.clone()
    products.transposed(weight.T).accumulate(rows, total)
    assert relative_error(total, d_y + rows @ weight) < 0.025
    assert relative_error(products.matrix(weight).apply(rows, bias), rows @ weight + bias) < 0.025
    assert relative_error(products.weight_gradient(rows, d_y), rows.T @ d_y) < 0.025


def test_a_sparse_gradient_is_not_biased():
    torch.manual_seed(0)
    rows = torch.randn(2000, 64).relu()
    d_y = torch.randn(2000, 64) * (torch.rand(2000, 64) < 0.02)
    assert relative_error(Int8Products().weight_gradient(rows, d_y), rows.T @ d_y) < 0.02


def test_a_wrong_array_never_reaches_the_kernel():
    matrix = Int8Products().matrix(torch.ones(32, 32))
    for rows in (torch.ones(4, 31), torch.ones(4, 32, dtype=torch.float64)):
        with pytest.raises(ValueError, match="expected dense float32"):
            matrix.apply(rows)


def test_a_networks_gradients_are_close_to_exact():
    torch.manual_seed(0)
    network = Network(Shape(7, width=32, cells=64, feed_forward=64, lookaheads=(1, 1)))
    features, target = torch.randn(6, 80, 64), torch.randn(20, 6, 32)

    def gradients(products):
        encoded = network.encode(features, torch.full((6,), 20), products=products)[0][-1]
        return torch.autograd.grad((encoded * target).sum(), list(network.blocks.parameters()))

    errors = list(map(relative_error, gradients(Int8Products()), gradients(EXACT)))
    assert 0 < max(errors) < 0.2


def test_the_gradient_limit_stops_an_explosion_and_leaves_calm_gradients_alone():
    def input_gradient(gain, limit):
        torch.manual_seed(0)
        layer = LSTMP(4, 32, 32, gradient_limit=limit)
        with torch.no_grad():
            layer.recurrent_weight *= gain
        x = torch.randn(150, 3, 4, requires_grad=True)
        return torch.autograd.grad(layer(x)[0].sum(), x)[0]

    assert torch.equal(input_gradient(1, 2.0), input_gradient(1, 0.0))
    assert input_gradient(60, 2.0).norm() < 1e-3 * input_gradient(60, 0.0).norm()


def test_the_gradient_limit_is_the_same_on_numpy():
    torch.manual_seed(0)
    tensors = 3 * torch.randn(8, 32), torch.randn(30, 2, 32), *torch.randn(2, 2, 8)
    d_h = torch.randn(30, 2, 8)

    def gate_gradients(convert, limit):
        weight, gates, h0, c0 = (convert(tensor.double()) for tensor in tensors)
        settings = cell.Cell(weight, gradient_limit=limit)
        trace = cell.forward(settings, gates, h0, c0)
        return np.asarray(cell.backward(settings, trace, convert(d_h.double())).gates)

    limited = gate_gradients(np.asarray, 0.5)
    np.testing.assert_allclose(limited, gate_gradients(torch.clone, 0.5), atol=1e-4)
    assert not np.allclose(limited, gate_gradients(np.asarray, 0.0), atol=0.1)
