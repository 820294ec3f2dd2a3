"""The backward pass against finite differences, and against PyTorch's projected LSTM."""

import itertools

import numpy as np
import pytest

from stapes_models import nd4j, paddle
from stapes_models.tensors import reorder_gates
from support.layer_routes import ROUTES, assert_outputs, random_tensors, run_layer

OFFSETS = [0, 3, 3, 4, 7]
NAMES = ("sigmoid", "tanh", "relu", "identity")
ROLES = ("gate_activation", "candidate_activation", "cell_activation", "proj_activation")
SETTINGS = [
    {},
    {"is_reverse": True, "cell_clip": 0.4, "proj_clip": 0.15},
    {"use_peepholes": False, "proj_activation": "identity", "proj_clip": 0.15},
    *({role: name} for role, name in itertools.product(ROLES, NAMES)),
]


def assert_matches_finite_differences(function, tensors, incoming, gradients):
    """Along random directions, each of which involves every element of one tensor."""
    random, step = np.random.default_rng(0), 1e-6
    for (name, value), _ in itertools.product(tensors.items(), range(3)):
        direction = random.standard_normal(value.shape)
        above, below = (
            (function(**tensors | {name: value + sign * step * direction}) * incoming).sum()
            for sign in (1, -1)
        )
        gradient = getattr(gradients, f"d{name}")
        assert gradient.shape == value.shape
        slope = (gradient * direction).sum()
        assert slope == pytest.approx((above - below) / (2 * step), rel=1e-6, abs=1e-8), name
        assert slope != 0


@pytest.mark.parametrize("options", SETTINGS, ids=str)
def test_lstmp_against_finite_differences(options):
    biases = 28 if options.get("use_peepholes", True) else 16
    tensors = random_tensors(
        6, Input=(7, 16), Weight=(3, 16), ProjWeight=(4, 3), Bias=(1, biases), H0=(4, 3), C0=(4, 4)
    )
    incoming = random_tensors(7, d=(7, 3))["d"]
    assert_matches_finite_differences(
        lambda **given: paddle.lstmp(offsets=OFFSETS, **given, **options).Projection,
        tensors,
        incoming,
        paddle.lstmp_grad(offsets=OFFSETS, dProjection=incoming, **tensors, **options),
    )


@pytest.mark.parametrize("taps", [1, 2, 5])
def test_row_conv_against_finite_differences(taps):
    tensors, incoming = random_tensors(8, x=(7, 3), W=(taps, 3)), random_tensors(9, d=(7, 3))["d"]
    assert_matches_finite_differences(
        lambda **given: paddle.row_conv(offsets=OFFSETS, **given),
        tensors,
        incoming,
        paddle.row_conv_grad(offsets=OFFSETS, dy=incoming, **tensors),
    )


@pytest.fixture(scope="module")
def pytorch():
    """A run of nn.LSTM with a projection: its tensors, and their gradients under `d` + name."""
    import torch

    torch.manual_seed(0)
    module = torch.nn.LSTM(5, 8, proj_size=3).double()
    shapes = {"x": (6, 2, 5), "h0": (2, 3), "c0": (2, 8), "dh": (6, 2, 3)}
    given = {k: torch.tensor(v).requires_grad_() for k, v in random_tensors(10, **shapes).items()}
    h, (_, c) = module(given["x"], (given["h0"][None], given["c0"][None]))
    (h * given["dh"]).sum().backward()
    tensors = given | dict(module.named_parameters())
    tensors |= {f"d{name}": value.grad for name, value in tensors.items()} | {"h": h, "c": c[0]}
    tensors["dh"] = given["dh"]
    return {name: value.detach().numpy() for name, value in tensors.items()}


@pytest.mark.parametrize("route", ROUTES)
def test_lstm_against_pytorch(pytorch, route):
    found = run_layer(
        route, nd4j.lstm, x=pytorch["x"], h0=pytorch["h0"], c0=pytorch["c0"],
        Wx=pytorch["weight_ih_l0"].T, Wh=pytorch["weight_hh_l0"].T, Wc=np.ones(24),
        Wp=pytorch["weight_hr_l0"].T, b=pytorch["bias_ih_l0"] + pytorch["bias_hh_l0"],
        peephole=False, projection=True, cell_clip=0, proj_clip=0, forget_bias=0,
    )  # fmt: skip
    found["c"] = found["c"][-1]
    assert_outputs(found, {"h": pytorch["h"], "c": pytorch["c"]}, 1e-5)


def test_lstmp_gradients_against_pytorch(pytorch):
    def ragged(name):
        return pytorch[name].swapaxes(0, 1).reshape(12, -1)

    def weight(name):
        return reorder_gates(pytorch[name].T, "ifgo", "gifo")

    found = paddle.lstmp_grad(
        ragged("x") @ weight("weight_ih_l0"), [0, 6, 12], weight("weight_hh_l0"),
        pytorch["weight_hr_l0"].T, (weight("bias_ih_l0") + weight("bias_hh_l0"))[None],
        pytorch["h0"], pytorch["c0"],
        dProjection=ragged("dh"), use_peepholes=False, proj_activation="identity",
    )._asdict()  # fmt: skip
    found["dx"] = found["dInput"] @ weight("weight_ih_l0").T
    expected = {
        "dx": ragged("dx"),
        "dWeight": weight("dweight_hh_l0"),
        "dProjWeight": pytorch["dweight_hr_l0"].T,
        "dBias": weight("dbias_ih_l0")[None],
        "dH0": pytorch["dh0"],
        "dC0": pytorch["dc0"],
    }
    assert_outputs(found, expected, 1e-12)
