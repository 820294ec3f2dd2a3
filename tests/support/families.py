"""Small random models with the files, tensors and metadata of each family that sherpa-onnx runs.

They share one network, in which every frame of the window and every state changes the output.
"""

import itertools
import json
import math
import string
import warnings

import onnx
import torch
from torch import nn
from torch.nn import functional

WIDTH = 48
PIECES = ["".join(p) for p in itertools.product(["", "▁"], string.ascii_uppercase, ["", "E"])]
ICEFALL_TOKENS = ["<blk>", "<sos/eos>", "<unk>", *PIECES]
NEMO_TOKENS = ["<unk>", *(piece.lower() for piece in PIECES), "▁The", ",", ".", "<blk>"]
RUSSIAN_TOKENS = [*map(chr, range(0x42F + 1, 0x450)), "ё", " ", "<blk>"]
N = None  # the batch, in a state's shape


def linear(inputs, outputs, gain=1.0):
    layer = nn.Linear(inputs, outputs)
    layer.weight.data.normal_(0, gain / inputs**0.5)
    return layer


def head(tokens, blank, lift, gain=6.0):
    layer = linear(WIDTH, len(tokens), gain)
    layer.weight.data -= layer.weight.data.mean(1, keepdim=True)
    layer.bias.data[blank] += lift
    return layer


class Network(nn.Module):
    """Features [N, window, bins] and states give [N, frames, WIDTH] and new states."""

    def __init__(self, bins, window, advance, stride, states):
        super().__init__()
        self.states, self.stride = states, stride
        self.front = nn.Conv1d(bins, WIDTH, window - advance + stride, stride)
        self.front.weight.data -= self.front.weight.data.mean(2, keepdim=True)
        self.depthwise = nn.Conv1d(WIDTH, WIDTH, 3, padding=1, groups=WIDTH)
        self.pointwise = nn.Conv1d(WIDTH, WIDTH, 1)
        self.widen, self.narrow = linear(WIDTH, 64), linear(64, WIDTH)
        sizes = [math.prod(filter(None, shape)) for shape, _ in states]
        self.reads = nn.ModuleList(linear(size, WIDTH, 0.3) for size in sizes)
        self.writes = nn.ModuleList(linear(WIDTH, size) for size in sizes)

    def forward(self, x, *states):
        x = self.front(x.transpose(1, 2))
        x = (x + self.pointwise(self.depthwise(x))).transpose(1, 2)
        wide = self.widen(x)
        x = x + self.narrow(functional.softplus(wide - 1) - 0.08 * wide - 0.313261687)
        summary, new = x.mean(1), []
        for index, (state, (shape, dtype)) in enumerate(zip(states, self.states, strict=True)):
            rows = state.movedim(shape.index(N), 0)
            flat = rows.reshape(-1, self.reads[index].in_features).float()
            x = x + self.reads[index](flat.sin())[:, None]
            if dtype == torch.int64:
                new.append(state + 1)
            else:
                written = (flat / 2 + self.writes[index](summary).tanh()).reshape(rows.shape)
                new.append(written.movedim(0, shape.index(N)).to(dtype))
        return functional.layer_norm(x, [WIDTH]), *new

    def state_inputs(self):
        return {f"state{n}": state for n, state in enumerate(self.states)}


class _Graph(nn.Module):
    def __init__(self, function, parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, *inputs):
        return self.function(*inputs)


def export(path, function, parts, inputs, output_count, metadata=None, opset=13):
    """`inputs` gives each name its shape and type."""
    examples = [torch.zeros([n or 2 for n in shape], dtype=kind) for shape, kind in inputs.values()]
    axes = {name: {shape.index(N): "N"} for name, (shape, _) in inputs.items()}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            _Graph(function, parts).eval(), tuple(examples), path, dynamo=False,
            opset_version=opset, input_names=list(inputs), dynamic_axes=axes,
            output_names=[f"output{n}" for n in range(output_count)],
        )  # fmt: skip
    set_metadata(path, metadata or {})


def set_metadata(path, changes):
    model = onnx.load(path)
    metadata = {entry.key: entry.value for entry in model.metadata_props} | changes
    onnx.helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
    onnx.save(model, path)


def floats(*shape):
    return shape, torch.float32


def counts(*shape):
    return shape, torch.int64


def write_tokens(folder, tokens):
    lines = (f"{token} {number}\n" for number, token in enumerate(tokens))
    (folder / "tokens.txt").write_text("".join(lines), "utf-8")


def zipformer(folder, version=2, ctc=False):
    metadata = {"encoder_dims": 8, "num_encoder_layers": 1, "cnn_module_kernels": 5}
    metadata |= {"left_context_len": 3, "decode_chunk_len": 32}
    if version == 2:
        metadata |= {"model_type": "zipformer2", "T": 45, "num_heads": 2}
        metadata |= {"query_head_dims": 4, "value_head_dims": 3}
        states = [floats(3, N, 8), floats(1, N, 3, 6), *[floats(3, N, 6)] * 2]
        states += [*[floats(N, 8, 2)] * 2, floats(N, 128, 3, 19), counts(N)]
    else:
        metadata |= {"model_type": "zipformer", "T": 39, "attention_dims": 4}
        states = [counts(1, N), floats(1, N, 8), floats(1, 3, N, 4), *[floats(1, 3, N, 2)] * 2]
        states += [floats(1, N, 8, 4)] * 2
    network = Network(80, metadata["T"], 32, 4, states)
    inputs = {"x": floats(N, metadata["T"], 80), **network.state_inputs()}
    scores = head(ICEFALL_TOKENS, 0, 12 if ctc else 9)
    write_tokens(folder, [*ICEFALL_TOKENS, "#0", "#1"])

    def encode(*values):
        x, *new = network(*values)
        return scores(x).log_softmax(2) if ctc else x, *new

    suffix = "-epoch-9-chunk-16-left-128.onnx"
    path = folder / f"{'ctc' if ctc else 'encoder'}{suffix}"
    export(path, encode, [network, scores], inputs, len(inputs), metadata)
    if ctc:
        return
    embedding, mix = nn.Embedding(len(ICEFALL_TOKENS), WIDTH), linear(2 * WIDTH, WIDTH, 0.7)

    def predict(y):
        return mix((embedding(y.clamp(min=0)) * (y >= 0)[..., None]).flatten(1))

    sizes = {"context_size": 2, "vocab_size": len(ICEFALL_TOKENS)}
    export(folder / f"decoder{suffix}", predict, [embedding, mix], {"y": counts(N, 2)}, 1, sizes)
    both = {"encoder_out": floats(N, WIDTH), "decoder_out": floats(N, WIDTH)}
    export(folder / f"joiner{suffix}", lambda a, b: scores((a + b).tanh()), [scores], both, 1)


def nemo(folder, ctc=False, prompted=False):
    bins, window, advance = (128, 25, 16) if prompted else (80, 65, 56)
    states = [floats(N, 2, 3, 4), floats(N, 2, 4, 5), counts(N)]
    metadata = {"model_type": "EncDecHybridRNNTCTCBPEModel", "normalize_type": ""}
    metadata |= {"window_size": window, "chunk_shift": advance, "subsampling_factor": 8}
    metadata |= {"vocab_size": len(NEMO_TOKENS) - 1, "pred_rnn_layers": 2, "pred_hidden": WIDTH}
    for name, (shape, _) in zip(("channel", "time"), states, strict=False):
        metadata |= {f"cache_last_{name}_dim{n}": shape[n] for n in (1, 2, 3)}
    network, languages = Network(bins, window, advance, 8, states), nn.Embedding(4, WIDTH)
    inputs = {"audio_signal": floats(N, bins, window), "length": counts(N)} | network.state_inputs()
    if prompted:
        prompts = json.dumps({"auto": 3, "de-DE": 1, "en-US": 0})
        metadata |= {"prompt_dictionary": prompts, "auto_prompt_id": 3}
        inputs["prompt_index"] = counts(N)
    scores = head(NEMO_TOKENS, -1, 12 if ctc else 11)
    write_tokens(folder, NEMO_TOKENS)

    def encode(x, length, *rest):
        x, *new = network(x.transpose(1, 2), *rest[:3])
        x = x * (length == window)[:, None, None]
        x = x + languages(rest[3])[:, None] / 3 if prompted else x
        return scores(x).log_softmax(2) if ctc else x.transpose(1, 2), length + 0, *new

    path = folder / ("model.onnx" if ctc else "encoder.onnx")
    export(path, encode, [network, scores, languages], inputs, 5, metadata, opset=17)
    if ctc:
        model = onnx.load(path)  # sherpa-onnx and NeMo's exporter both fix this size
        model.graph.output[0].type.tensor_type.shape.dim[2].dim_value = len(NEMO_TOKENS)
        onnx.save(model, path)
        return
    embedding, lstm = nn.Embedding(len(NEMO_TOKENS), WIDTH), nn.LSTM(WIDTH, WIDTH, 2)
    for weight in lstm.parameters():
        weight.data *= 3

    def predict(targets, lengths, h, c):
        y, (h, c) = lstm(embedding(targets).transpose(0, 1), (h, c))
        return 3 * y.permute(1, 2, 0), lengths + 0, h, c

    def join(encoded, predicted):
        return scores((encoded + predicted).transpose(1, 2).tanh())[:, None]

    inputs = {"targets": ((N, 1), torch.int32), "target_length": ((N,), torch.int32)}
    inputs |= {"states.1": floats(2, N, WIDTH), "onnx::Slice_3": floats(2, N, WIDTH)}
    export(folder / "decoder.onnx", predict, [embedding, lstm], inputs, 4, opset=17)
    both = {"encoder_outputs": floats(N, WIDTH, 1), "decoder_outputs": floats(N, WIDTH, 1)}
    export(folder / "joiner.onnx", join, [scores], both, 1, opset=17)


def t_one(folder):
    network, bands = Network(40, 30, 30, 3, [((N, 50), torch.float16)]), linear(80, 40)
    scores = head(RUSSIAN_TOKENS, -1, 6)
    write_tokens(folder, RUSSIAN_TOKENS)

    def encode(signal, state):
        x, state = network((bands(signal.reshape(-1, 30, 80).float()).abs() + 9).log(), state)
        return scores(x).log_softmax(2).reshape(-1, 10, len(RUSSIAN_TOKENS)), state

    inputs = {"signal": ((N, 2400, 1), torch.int32), **network.state_inputs()}
    metadata = {"model_type": "t-one", "sample_rate": 8000, "frame_length_ms": 300, "state_dim": 50}
    export(folder / "model.onnx", encode, [network, bands, scores], inputs, 2, metadata)


WRITERS = {
    "zipformer": lambda folder: zipformer(folder, version=1),
    "zipformer2": zipformer,
    "zipformer2-ctc": lambda folder: zipformer(folder, ctc=True),
    "nemo": nemo,
    "nemo-ctc": lambda folder: nemo(folder, ctc=True),
    "nemotron": lambda folder: nemo(folder, prompted=True),
    "t-one": t_one,
}


def write_family(name, folder):
    torch.manual_seed(0)
    folder.mkdir()
    WRITERS[name](folder)
    return folder


def add_int8_twins(folder):
    """As NeMo's scripts do, with convolutions and LSTMs."""
    from onnxruntime.quantization import QuantType, quantize_dynamic

    for path in sorted(folder.glob("*.onnx")):
        quantize_dynamic(path, path.with_suffix(".int8.onnx"), weight_type=QuantType.QUInt8)
    return folder
