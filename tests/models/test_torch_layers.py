import pytest
import torch

from stapes_models.nn import LSTMP, RowConv


def gradients_match_finite_differences(module, *inputs, call):
    names, weights = zip(*module.double().named_parameters(), strict=True)

    def run(*values):
        parameters = dict(zip(names, values, strict=False))
        return torch.func.functional_call(module, parameters, call(*values[len(names) :]))

    def flat(*values):
        return tuple(torch.utils._pytree.tree_leaves(run(*values)))

    values = [torch.randn_like(w) for w in weights] + [x.double() for x in inputs]
    return torch.autograd.gradcheck(flat, [v.requires_grad_() for v in values])


@pytest.mark.parametrize(
    "options",
    [{}, {"peepholes": True, "cell_clip": 0.7, "projection_clip": 0.4, "forget_bias": 1.0}],
)
def test_lstmp_gradients(options):
    torch.manual_seed(0)
    inputs = torch.randn(4, 2, 3), torch.randn(2, 2), torch.randn(2, 3)
    layer = LSTMP(3, 3, 2, **options)
    assert gradients_match_finite_differences(layer, *inputs, call=lambda x, h, c: (x, (h, c)))


@pytest.mark.parametrize("frames", [1, 5])
def test_row_conv_gradients(frames):
    torch.manual_seed(0)
    x = torch.randn(frames, 2, 3)
    assert gradients_match_finite_differences(RowConv(3, 2), x, call=lambda x: (x,))


@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_lstmp_equals_torch_lstm_forward_and_backward():
    torch.manual_seed(0)
    peer = torch.nn.LSTM(5, 8, proj_size=3, batch_first=True)
    layer = LSTMP(5, 8, 3, batch_first=True)
    layer.load_state_dict(
        {
            "input_weight": peer.weight_ih_l0.T,
            "recurrent_weight": peer.weight_hh_l0.T,
            "bias": peer.bias_ih_l0 + peer.bias_hh_l0,
            "projection": peer.weight_hr_l0.T,
        }
    )
    x = torch.randn(2, 9, 5)
    (expected, (_, expected_c)), (y, (_, c)) = peer(x), layer(x)
    (expected.square().sum() + y.square().sum()).backward()
    torch.testing.assert_close((y, c), (expected, expected_c[0]))
    torch.testing.assert_close(layer.recurrent_weight.grad, peer.weight_hh_l0.grad.T)
    torch.testing.assert_close(layer.projection.grad, peer.weight_hr_l0.grad.T)
