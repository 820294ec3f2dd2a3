"""Any ONNX model that takes a chunk and states, and returns outputs and new states."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper

from stapes.bundle import Bundle, Manifest, State
from stapes.bundle.fields import Fields
from stapes.bundle.folder import MODEL, staged_bundle
from stapes.bundle.manifest import STATE_TYPES
from stapes.errors import ModelError
from stapes_export.exporter import UNKNOWN_LICENCE, is_ctc, search_for, token_file
from stapes_export.importers.axes import axis_order
from stapes_export.importers.onnx_wrapper import Pair, Port, Wiring, wrap
from stapes_export.request import Request
from stapes_export.verify import (
    Frames,
    compare,
    open_session,
    reported_as,
    run_steps,
    session_options,
    verify_opens,
)

Values = Mapping[str, onnx.ValueInfoProto]

_PROBE_STEPS = 6


def accepts(request: Request) -> bool:
    return request.source.suffix == ".onnx" and request.source.is_file()


def convert(request: Request) -> Bundle:
    description = request.description
    with reported_as(f"{request.source} is not a usable ONNX model"):
        model = onnx.load(request.source)
        source = onnxruntime.InferenceSession(
            request.source, session_options(), ["CPUExecutionProvider"]
        )
    declared = {value.name: value for value in model.graph.input}
    inputs = {value.name: declared[value.name] for value in source.get_inputs()}
    wiring = _read_wiring(description, inputs, {value.name: value for value in model.graph.output})
    features, settings = request.features(), request.settings()
    search = search_for(settings["tokens"], settings["search"])

    order, sizes = wiring.input.order or [0], _sizes(inputs[wiring.input.name])
    fixed_frames = sizes[order.index(1)] if wiring.input.order else None
    chunk_frames = description.integer("chunk_frames", fixed_frames or 1, least=1, most=4096)
    delay_frames = description.integer("delay_frames", 0)
    description.refuse_unknown()

    is_single = sizes[order.index(0)] == 1
    shape = 1 if is_single else 3, _PROBE_STEPS, chunk_frames, features.bins
    probes = np.random.default_rng(0).standard_normal(shape, np.float32)
    probes *= 0.1 if features.kind == "samples" else 1.0
    expected = [_run_source(source, wiring, chunks) for chunks in probes]
    output_frames = len(expected[0]) // _PROBE_STEPS
    if not output_frames or chunk_frames % output_frames:
        raise ModelError(
            f"the model turns {chunk_frames} frames into {output_frames}, which does not divide "
            'them; check "chunk_frames" and "output_axes"'
        )
    manifest = Manifest(
        name=settings["name"] or request.folder.resolve().name,
        licence=settings["licence"] or UNKNOWN_LICENCE,
        language=settings["language"] or None,
        features=features.to_json(),
        search=search,
        feature_size=features.bins,
        output_size=expected[0].shape[1],
        chunk_frames=chunk_frames,
        output_frames=output_frames,
        delay_frames=delay_frames,
        length_offset=chunk_frames // output_frames - 1,
        states=tuple(pair.state for pair in wiring.pairs),
        max_batch=1 if is_single else None,
    )
    wrap(model, wiring, manifest, is_ctc(search))
    with reported_as("the model does not fit in one ONNX file"):
        files = {MODEL: model.SerializeToString(), **token_file(manifest, settings["tokens"])}
    if is_ctc(search):
        expected = [_log_probabilities(y, wiring.gives_probabilities) for y in expected]
    with staged_bundle(request.folder, manifest, files) as bundle:
        # The source ran each stream alone, so a wrong batch axis shows here.
        whole = list(probes.reshape(len(probes), -1, features.bins))
        found = run_steps(open_session(bundle), manifest, whole)
        expected = [y[delay_frames:] for y in expected]
        found = [y[: len(expected[0])] for y in found]
        compare("the bundle", found, "the source model", expected)
        verify_opens(bundle)
    return Bundle.load(request.folder)


def _read_wiring(description: Fields, inputs: Values, outputs: Values) -> Wiring:
    if not description.has("states"):
        raise ModelError(
            'an ONNX model needs a description with "features", "input", "output" and "states". '
            f"This one takes {_listed(inputs)} and gives {_listed(outputs)}"
        )
    pairs = [
        _read_pair(entry, number, inputs, outputs)
        for number, entry in enumerate(description.objects("states"))
    ]
    given = description.object("constants", {})
    constants = {}
    for name, value in given.values.items():
        if name not in inputs:
            raise ModelError(f"{given.where} names {name!r}; the model takes {_listed(inputs)}")
        with reported_as(f"{given.where}: {name} is not a number or a list of them"):
            constants[name] = np.array(value, _dtype(inputs[name]))
    lengths = None
    if description.has("lengths"):
        name = description.choice("lengths", inputs)
        lengths = Port(name, _dtype(inputs[name]), None)
    wiring = Wiring(
        _read_port(description, "input", inputs),
        _read_port(description, "output", outputs),
        lengths,
        pairs,
        constants,
        description.flag("probabilities", False),
    )
    fed = [wiring.input.name, *constants, *(pair.input for pair in pairs)]
    fed += [lengths.name] if lengths else []
    for name in inputs:
        if fed.count(name) != 1:
            raise ModelError(
                f"{description.where} must use the model's input {name!r} once: as its "
                '"input", its "lengths", one of its "states" or one of its "constants"'
            )
    return wiring


def _read_port(description: Fields, key: str, values: Values) -> Port:
    value = values[description.choice(key, values)]
    rank = len(_sizes(value))
    if rank == 2 and not description.has(f"{key}_axes"):
        return Port(value.name, _dtype(value), None)
    order = axis_order(description.text(f"{key}_axes", "BTF"), f"{key}_axes")
    if rank != len(order) and (rank or key == "input"):  # an output's shape may be undeclared
        raise ModelError(
            f'{_listed({value.name: value})} has {rank} axes; name each in "{key}_axes"'
        )
    return Port(value.name, _dtype(value), order)


def _read_pair(entry: Fields, number: int, inputs: Values, outputs: Values) -> Pair:
    value = inputs[entry.choice("input", inputs)]
    sizes, dtype = _sizes(value), _dtype(value).name
    if not sizes or dtype not in STATE_TYPES:
        entry.refuse("input", f"a tensor of {', '.join(STATE_TYPES)} with a batch axis")
    free_axis = sizes.index(None) if sizes.count(None) == 1 else 0
    batch_axis = entry.integer("batch_axis", free_axis, most=len(sizes) - 1)
    if sizes.pop(batch_axis) not in (None, 1):
        raise ModelError(
            f"{entry.where}: axis {batch_axis} of {_listed({value.name: value})} cannot be its "
            '"batch_axis"'
        )
    if None in sizes and not entry.has("shape"):
        raise ModelError(f'{entry.where} needs a "shape": the sizes other than the batch')
    shape = entry.integers("shape", tuple(size or 1 for size in sizes), least=1)
    if len(shape) != len(sizes):
        entry.refuse("shape", f"{len(sizes)} sizes, without the batch")
    name = f"stapes_state_{number}"
    state = State(name, f"{name}_next", shape, dtype, entry.number("initial", 0.0))
    pair = Pair(value.name, entry.choice("output", outputs), batch_axis, state)
    entry.refuse_unknown()
    return pair


def _run_source(session: onnxruntime.InferenceSession, wiring: Wiring, chunks: Frames) -> Frames:
    """Steps one stream through the unchanged model, and gives [frames, width]."""
    feed = dict(wiring.constants)
    for pair in wiring.pairs:
        feed[pair.input] = np.moveaxis(pair.state.initial_value(), 0, pair.batch_axis)
    if wiring.lengths:
        feed[wiring.lengths.name] = np.array([chunks.shape[1]], wiring.lengths.dtype)
    outputs = []
    for chunk in chunks.astype(wiring.input.dtype):
        if (order := wiring.input.order) is None:
            feed[wiring.input.name] = chunk.reshape(1, -1)
        else:
            widened = chunk.reshape(1, *chunk.shape, *[1] * (len(order) - 3))
            feed[wiring.input.name] = widened.transpose(order)
        with reported_as("the model does not run as described"):
            y, *states = session.run([wiring.output.name, *(p.output for p in wiring.pairs)], feed)
            y = (
                y[:, None]
                if wiring.output.order is None
                else y.transpose(np.argsort(wiring.output.order))
            )
            outputs.append(y.reshape(y.shape[1:3]))
        feed.update(zip((pair.input for pair in wiring.pairs), states, strict=True))
    return np.concatenate(outputs).astype(np.float32)


def _log_probabilities(y: Frames, are_probabilities: bool) -> Frames:
    if are_probabilities != (y.min() >= 0 and np.allclose(y.sum(1), 1, atol=1e-2)):
        raise ModelError(
            f"the model's outputs are {'not ' * are_probabilities}probabilities, so "
            f'"probabilities" must be {"false" if are_probabilities else "true"}'
        )
    log: Frames = np.log(y + 1e-30) if are_probabilities else y - np.logaddexp.reduce(y, 1)[:, None]
    return log


def _sizes(value: onnx.ValueInfoProto) -> list[int | None]:
    return [
        axis.dim_value if axis.dim_value > 0 else None for axis in value.type.tensor_type.shape.dim
    ]


def _dtype(value: onnx.ValueInfoProto) -> np.dtype[Any]:
    if not value.type.HasField("tensor_type"):
        raise ModelError(f"{value.name} is not a tensor")
    return np.dtype(helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))


def _listed(values: Values) -> str:
    return ", ".join(
        f"{name} [{', '.join(str(size or '?') for size in _sizes(value))}]"
        for name, value in values.items()
    )
