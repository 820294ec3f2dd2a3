"""A streamed graph gives what the NumPy reference gives on the whole input."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from stapes import Recognizer
from stapes.errors import ModelError, OptionError, StapesError
from stapes_export import export_stack, exporter, read_stack
from stapes_export.graph.timing import Timing
from stapes_export.verify import open_session, run_steps
from stapes_models import stack
from stapes_models.activations import FORMULAS
from stapes_models.reference import run_stack
from support.bundles import TOKENS, RandomLayers, tiny_bundle, tiny_stack

make = RandomLayers(1)
WIDTH = 8
FEATURES = {"kind": "external", "bins": WIDTH}
STACKS = {
    "lookaheads in a row": [make.row_conv(8, 2), make.linear(8, 8), make.row_conv(8, 9)],
    "no lookahead": [make.row_conv(8, 0), make.lstmp(8, 5)],
    "no state": [make.linear(8, 3), stack.RmsNorm(0.1), stack.LogSoftmax()],
    "nested residuals": [
        stack.Residual([make.row_conv(8, 1), stack.Residual([make.row_conv(8, 5)])]),
        make.lstmp(8, 6, 4, True, cell_clip=0.3, projection_clip=0.2, forget_bias=1.0),
    ],
    "unpadded convolutions": [
        make.conv(1, 2, (3, 2)),
        make.conv(2, 3, (3, 3), (2, 2)),
        make.conv(3, 2, (3, 1), (2, 1)),
        make.lstmp(6, 4),
    ],
    "centred convolutions": [
        stack.Affine(make.array(8), make.array(8)),
        make.conv(1, 2, (11, 3), (2, 2), (5, 5), (1, 1)),
        stack.Activation("clamp", 0, 0.5),
        stack.Residual([make.conv(2, 2, (11, 3), (1, 1), (5, 5), (1, 1))]),
    ],
    "activations": [
        stack.Residual([make.norm(8), stack.Activation(name, 0.3, 0.7)]) for name in FORMULAS
    ],
    "backward": [make.row_conv(8, 2), make.lstmp(8, 4, reverse=True), make.row_conv(4, 1)],
    "bidirectional": [
        make.conv(1, 2, (5, 3), (2, 2), (2, 2), (1, 1)),
        stack.Residual(
            [
                make.row_conv(8, 3),
                stack.Bidirectional(make.lstmp(8, 4), make.lstmp(8, 6, 4, reverse=True)),
            ]
        ),
    ],
}


def assert_streams_at_every_length(layers, folder, chunk_frames=None):
    bundle = export_stack(
        layers, folder, features=FEATURES, chunk_frames=chunk_frames, weights="float32"
    )
    manifest = bundle.manifest
    longest = 2 * manifest.chunk_frames + (manifest.delay_frames + 1) * manifest.stride
    inputs = [make.array(frames, WIDTH, scale=1) for frames in range(longest + 1)]
    expected = [run_stack(layers, x[None])[0] for x in inputs]
    for precision in (None, "float32"):
        found = run_steps(open_session(bundle, precision), manifest, inputs)
        for ours, theirs in zip(found, expected, strict=True):
            assert ours.shape == theirs.shape
            np.testing.assert_allclose(ours, theirs, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", STACKS)
def test_streaming_equals_offline(name, tmp_path):
    assert_streams_at_every_length(STACKS[name], tmp_path)


@pytest.mark.parametrize("chunk_frames", [1, 3, 20])
def test_the_chunk_size_changes_nothing(chunk_frames, tmp_path):
    assert_streams_at_every_length(STACKS["nested residuals"], tmp_path, chunk_frames)


@st.composite
def time_layers(draw):
    if draw(st.booleans()):
        return stack.Residual([make.row_conv(WIDTH, draw(st.integers(0, 3)))])
    kernel = draw(st.integers(1, 5))
    before = draw(st.integers(0, kernel - 1))
    padding = before, draw(st.integers(0, kernel - 1 - before))
    return make.conv(WIDTH, WIDTH, (kernel, 1), (draw(st.integers(1, min(kernel, 3))), 1), padding)


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.lists(time_layers(), min_size=1, max_size=4), st.integers(1, 3))
def test_any_chain_of_strides_and_paddings_streams(tmp_path_factory, layers, output_frames):
    stride = Timing().after(layers).stride
    assume(stride <= 6)
    assert_streams_at_every_length(layers, tmp_path_factory.mktemp("chain"), stride * output_frames)


def test_the_clock_stops_instead_of_overflowing(tmp_path):
    bundle = tiny_bundle(tmp_path)
    session, manifest = open_session(bundle), bundle.manifest
    feed = {state.name: state.initial_value() for state in manifest.states}
    feed |= {"features": make.array(1, 16, 16), "lengths": np.array([16], np.int32)}
    feed["clock"][:, ::2] = -100  # the start of every span has passed
    recent = session.run(["output"], feed)[0]
    feed["clock"][:, ::2] = -(2**20)
    old, clock = session.run(["output", "next_clock"], feed)
    assert np.array_equal(clock, feed["clock"])
    assert np.array_equal(old, recent)


def test_a_short_step_has_no_loop_and_few_states(tmp_path):
    bundle = tiny_bundle(tmp_path)
    model = onnx.load(bundle.model_path)
    kinds = {node.op_type for function in model.functions for node in function.node}
    assert not kinds & {"Scan", "Loop", "If"}
    assert len(bundle.manifest.states) == 4


@pytest.mark.parametrize("name", STACKS)
def test_layers_are_read_back_as_written(name, tmp_path):
    first = export_stack(STACKS[name], tmp_path / "first", features=FEATURES)
    second = export_stack(read_stack(first.folder), tmp_path / "second", features=FEATURES)
    assert first.model_path.read_bytes() == second.model_path.read_bytes()


def test_float16_halves_the_matrices(tmp_path):
    layer = make.linear(WIDTH, 4000)
    bundle = export_stack([layer], tmp_path, features=FEATURES, weights="float16")
    assert bundle.model_path.stat().st_size < 0.52 * layer.weight.nbytes + layer.bias.nbytes
    assert np.array_equal(read_stack(tmp_path)[0].weight, layer.weight.astype(np.float16))


def test_a_bidirectional_model_serves_files_and_refuses_streams(tmp_path, sample_audio):
    recognizer = Recognizer(tiny_bundle(tmp_path, bidirectional=True))
    assert recognizer.transcribe(sample_audio).text
    with pytest.raises(StapesError, match="bidirectional layer"):
        recognizer.stream()


@pytest.mark.parametrize(
    ("layers", "settings", "message"),
    [
        ([make.linear(7, 3)], {}, r"layer 0 \(Linear\): weight must have shape \[8, any\], not"),
        (
            [stack.Residual([replace(make.lstmp(8, 8), bias=make.array(5))])],
            {},
            r"layer 0.0 \(Lstmp\): bias must have shape \[32\], not \[5\]",
        ),
        ([stack.Residual([make.linear(8, 3)])], {}, "its body gives 3"),
        ([stack.Residual([make.conv(1, 1, (3, 1))])], {}, "keep the number of frames"),
        ([stack.Linear(np.full((8, 2), np.nan))], {}, "NaN"),
        ([stack.Linear(np.full((8, 2), 1e6))], {"weights": "float16"}, "does not fit in float16"),
        ([stack.Activation("mish")], {}, "mish"),
        (["lstm"], {}, "not a layer"),
        ([make.linear(8, 3)], {"tokens": TOKENS}, "3 scores a frame, but there are 28 tokens"),
        ([make.linear(8, 2)], {"tokens": ["a", "b\n"]}, "token 1"),
        ([make.linear(8, 2)], {"tokens": "ab", "search": {"kind": "best"}}, "best"),
        ([make.linear(8, 2)], {"extra_files": {"../lm": b""}}, "not a plain file name"),
        ([make.conv(1, 1, (4, 1), (4, 1))], {"chunk_frames": 6}, "multiple of the model's stride"),
    ],
)
def test_a_bad_stack_is_named_and_leaves_nothing(layers, settings, message, tmp_path):
    with pytest.raises((ModelError, OptionError), match=message):
        export_stack(layers, tmp_path / "bundle", features=FEATURES, **settings)
    assert not list(tmp_path.iterdir())


def test_a_wrong_graph_is_caught_and_the_old_bundle_stays(tmp_path, monkeypatch):
    tiny_bundle(tmp_path)
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    build, other = exporter.build_step, [*tiny_stack(seed=9), stack.LogSoftmax()]
    monkeypatch.setattr(exporter, "build_step", lambda _, *rest: build(other, *rest))
    with pytest.raises(ModelError, match="verification failed"):
        tiny_bundle(tmp_path, seed=1)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before
