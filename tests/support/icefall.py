"""An icefall LSTM transducer with random weights, in PyTorch, saved as icefall saves one."""

import itertools
import warnings
from dataclasses import dataclass

import numpy as np
import onnx
import torch
from torch import nn
from torch.nn import functional


@dataclass(frozen=True)
class Shape:
    layers: int = 2
    width: int = 48
    cells: int = 80
    feed_forward: int = 64
    channels: tuple[int, int, int] = (4, 8, 8)
    tokens: int = 120
    context: int = 2
    group: int = 1  # channels that the predictor's convolution mixes


PUBLISHED = Shape(12, 512, 1024, 2048, (8, 32, 128), 500)


def token_names(count):
    """Distinct word pieces, a third of which start a word."""
    letters = "ETAOINSHRDLUCMFWYPVBGKJQXZ"
    pieces = itertools.chain(letters, map("".join, itertools.product(letters, repeat=2)))
    names = (mark + piece for n, piece in enumerate(pieces) for mark in ("", "▁")[: 2 - n % 2])
    return ["<blk>", "<sos/eos>", "<unk>", "▁", *itertools.islice(names, count - 4)]


class Swish(nn.Module):
    def forward(self, x):
        return x * torch.sigmoid(x - 1.0)


class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.eps = nn.Parameter(torch.rand(()) - 2)

    def forward(self, x):
        return x * (torch.mean(x * x, dim=-1, keepdim=True) + self.eps.exp()) ** -0.5


class Front(nn.Module):
    def __init__(self, shape):
        super().__init__()
        sizes = zip((1, *shape.channels), shape.channels, (1, 2, 2), strict=False)
        parts = [(nn.Conv2d(a, b, 3, stride), nn.Identity(), Swish()) for a, b, stride in sizes]
        self.conv = nn.Sequential(*itertools.chain(*parts))
        self.out = nn.Linear(18 * shape.channels[-1], shape.width)
        self.out_norm = Norm()

    def forward(self, x):
        return self.out_norm(self.out(self.conv(x.unsqueeze(1)).transpose(1, 2).flatten(2)))


class Block(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.lstm = nn.LSTM(shape.width, shape.cells, proj_size=shape.width)
        widen = nn.Linear(shape.width, shape.feed_forward)
        narrow = nn.Linear(shape.feed_forward, shape.width)
        self.feed_forward = nn.Sequential(widen, nn.Identity(), Swish(), nn.Identity(), narrow)
        self.norm_final = Norm()

    def finish(self, x):
        return self.norm_final(x + self.feed_forward(x))

    def step(self, x, h, c):
        """ONNX's LSTM has no projection, so icefall exports one frame as matrix products."""
        lstm, (frame,) = self.lstm, x.unbind(0)
        gates = functional.linear(frame, lstm.weight_ih_l0, lstm.bias_ih_l0 + lstm.bias_hh_l0)
        i, f, g, o = (gates + functional.linear(h.squeeze(0), lstm.weight_hh_l0)).chunk(4, dim=1)
        c = f.sigmoid() * c.squeeze(0) + i.sigmoid() * g.tanh()
        h = functional.linear(o.sigmoid() * c.tanh(), lstm.weight_hr_l0).unsqueeze(0)
        return self.finish(h + x), h, c.unsqueeze(0)


def _holder(**children):
    module = nn.Module()
    for name, child in children.items():
        module.add_module(name, child)
    return module


class Transducer(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.shape, width = shape, shape.width
        blocks = nn.ModuleList(Block(shape) for _ in range(shape.layers))
        self.encoder = _holder(encoder_embed=Front(shape), encoder=_holder(layers=blocks))
        conv = nn.Conv1d(width, width, shape.context, groups=width // shape.group, bias=False)
        self.decoder = _holder(
            embedding=nn.Embedding(shape.tokens, width),
            conv=conv if shape.context > 1 else nn.Identity(),
        )
        self.joiner = _holder(
            encoder_proj=nn.Linear(width, width),
            decoder_proj=nn.Linear(width, width),
            output_linear=nn.Linear(width, shape.tokens),
        )
        self.simple_am_proj = nn.Linear(width, shape.tokens)

    def encode(self, features):
        """A whole recording [frames, 80], through PyTorch's own LSTM."""
        x = self.encoder.encoder_embed(torch.as_tensor(features)[None])[0]
        with warnings.catch_warnings(action="ignore"):  # that oneDNN has no projection
            for block in self.encoder.encoder.layers:
                x = block.finish(x + block.lstm(x)[0])
        return self.joiner.encoder_proj(x)

    def step(self, x, h, c):
        x, states = self.encoder.encoder_embed(x).permute(1, 0, 2), []
        for n, block in enumerate(self.encoder.encoder.layers):
            x, *state = block.step(x, h[n : n + 1], c[n : n + 1])
            states.append(state)
        return self.joiner.encoder_proj(x.permute(1, 0, 2)), *map(torch.cat, zip(*states))  # noqa: B905

    def predict(self, y, masked=True):
        embed = self.decoder.embedding
        x = embed(y.clamp(min=0)) * (y >= 0).unsqueeze(-1) if masked else embed(y)
        x = self.decoder.conv(x.permute(0, 2, 1)).permute(0, 2, 1)
        return self.joiner.decoder_proj(x.relu().squeeze(1))

    def join(self, encoded, predicted):
        return self.joiner.output_linear(torch.tanh(encoded + predicted))


@torch.no_grad()
def random_transducer(shape, features, emitting=0.7, seed=0):
    """Scaled so that, on `features`, varied tokens come at about that share of the frames."""
    torch.manual_seed(seed)
    model = Transducer(shape).eval().requires_grad_(False)
    features = torch.as_tensor(features)

    def standardise(layer, outputs):
        mean, deviation = outputs.mean(0), outputs.std(0).mean()
        layer.weight /= deviation
        layer.bias.copy_((layer.bias - mean) / deviation)

    front = model.encoder.encoder_embed
    standardise(front.out, front.out(front.conv(features[None]).transpose(0, 1).flatten(1)))
    for block in model.encoder.encoder.layers:
        for weight in (block.lstm.weight_ih_l0, block.lstm.weight_hh_l0, block.lstm.weight_hr_l0):
            weight.normal_(0, weight.shape[1] ** -0.5)
    # Loudness alone would choose the token, so the strongest directions are evened out.
    encoded, last = model.encode(features), model.joiner.encoder_proj
    _, strengths, axes = torch.linalg.svd(encoded - encoded.mean(0), full_matrices=False)
    even = torch.eye(shape.width) - axes.T * (1 - strengths[12] / strengths).clamp(min=0) @ axes
    last.weight.copy_(even @ last.weight)
    last.bias.copy_(even @ last.bias)
    encoded = encoded @ even
    standardise(last, encoded)
    encoded = (encoded - encoded.mean(0)) / encoded.std(0).mean()

    output = model.joiner.output_linear
    output.weight.normal_(0, 6 * shape.width**-0.5)
    predicted = model.predict(torch.randint(shape.tokens, (len(encoded), shape.context)))
    output.bias -= model.join(encoded, predicted).mean(0)
    output.bias[1] -= 50  # a trained model never emits <sos/eos>
    logits = model.join(encoded, predicted)
    output.bias[0] += (logits[:, 1:].max(1).values - logits[:, 0]).quantile(1 - emitting)
    return model


def write_tokens(model, folder):
    names = [*token_names(model.shape.tokens), "#0", "#1"]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tokens.txt").write_text("".join(f"{t} {n}\n" for n, t in enumerate(names)), "utf-8")


def scaled_state(model):
    """Each weight as a number and the logarithm of a factor."""
    state, random = {}, np.random.default_rng(0)
    for name, weight in model.state_dict().items():
        if name.endswith(".eps"):
            state[name] = weight
        else:
            scale = torch.tensor(random.uniform(-2, 2))
            state[name] = weight / scale.exp()
            state[f"{name}_scale".replace("embedding.weight_scale", "embedding.scale")] = scale
    return state


class _Method(nn.Module):
    def __init__(self, model, name, **settings):
        super().__init__()
        self.model, self.name, self.settings = model, name, settings

    def forward(self, *inputs):
        return getattr(self.model, self.name)(*inputs, **self.settings)


def write_sherpa_folder(model, folder, masked=True, opset=13, fold=True):
    """The three graphs, with the names and metadata that icefall gives them."""
    shape = model.shape
    write_tokens(model, folder)

    def export(part, method, inputs, outputs, metadata):
        path = folder / f"{part}-epoch-99-avg-1.onnx"
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                method.eval(), tuple(inputs.values()), path, dynamo=False, opset_version=opset,
                do_constant_folding=fold, input_names=list(inputs), output_names=outputs,
                dynamic_axes={name: {int("state" in name): "N"} for name in [*inputs, *outputs]},
            )  # fmt: skip
        properties = onnx.ModelProto()
        onnx.helper.set_model_props(properties, {k: str(v) for k, v in metadata.items()})
        with path.open("ab") as file:  # protobuf merges what follows a message
            file.write(properties.SerializeToString())

    frames = {
        "x": torch.zeros(1, 9, 80),
        "state0": torch.zeros(shape.layers, 1, shape.width),
        "state1": torch.zeros(shape.layers, 1, shape.cells),
    }
    sizes = {"num_encoder_layers": shape.layers, "d_model": shape.width, "T": 9}
    sizes |= {"rnn_hidden_size": shape.cells, "decode_chunk_len": 4, "model_type": "lstm"}
    export("encoder", _Method(model, "step"), frames, ["out", "new_state0", "new_state1"], sizes)
    context = {"y": torch.zeros(10, shape.context, dtype=torch.int64)}
    sizes = {"context_size": shape.context, "vocab_size": shape.tokens}
    export("decoder", _Method(model, "predict", masked=masked), context, ["decoder_out"], sizes)
    both = {name: torch.rand(11, shape.width) for name in ("encoder_out", "decoder_out")}
    export("joiner", _Method(model, "join"), both, ["logit"], {"joiner_dim": shape.width})
    return folder


def add_int8_twins(folder):
    from onnxruntime.quantization import QuantType, quantize_dynamic

    for path in sorted(folder.glob("*-1.onnx")):
        kinds = ["MatMul", "Gather"] if "decoder" in path.name else ["MatMul"]
        twin = path.with_suffix(".int8.onnx")
        quantize_dynamic(path, twin, op_types_to_quantize=kinds, weight_type=QuantType.QInt8)


def sherpa_recognizer(folder, int8=False, **settings):
    import sherpa_onnx

    suffix = ".int8.onnx" if int8 else ".onnx"
    parts = ("encoder", "decoder", "joiner")
    files = {part: str(folder / f"{part}-epoch-99-avg-1{suffix}") for part in parts}
    return sherpa_onnx.OnlineRecognizer.from_transducer(
        tokens=str(folder / "tokens.txt"), num_threads=1, **files, **settings
    )
