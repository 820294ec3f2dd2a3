"""Runs in TensorFlow's own environment; see support/oracles.py."""

import pickle
import sys
from pathlib import Path

import tensorflow as tf
from tensorflow.python.keras.layers.legacy_rnn.rnn_cell_impl import LSTMCell


def lstm_cell(tensors, options):
    """TensorFlow 1's LSTMCell over a sequence, and the gradients of sum(h * dh)."""
    values = {name: tf.constant(value, tf.float64) for name, value in tensors.items()}
    cell = LSTMCell(values["c0"].shape[1], dtype=tf.float64, **options)
    cell.build(values["x"].shape[1:])
    weights = {"kernel": cell._kernel, "bias": cell._bias}
    if options["use_peepholes"]:
        weights |= {"pi": cell._w_i_diag, "pf": cell._w_f_diag, "po": cell._w_o_diag}
    if options["num_proj"]:
        weights["projection"] = cell._proj_kernel
    for name, weight in weights.items():
        weight.assign(values[name])
    sources = weights | {"h0": values["h0"], "c0": values["c0"]}
    with tf.GradientTape() as tape:
        tape.watch([values["h0"], values["c0"]])
        states = [(values["c0"], values["h0"])]
        for frame in values["x"]:
            states.append(cell.call(frame, states[-1])[1])
        c, h = (tf.stack(steps[1:]) for steps in zip(*states, strict=True))
        loss = tf.reduce_sum(h * values["dh"])
    return {"h": h, "c": c} | {f"d{k}": v for k, v in tape.gradient(loss, sources).items()}


def block_lstm(tensors, options):
    values = {name: tf.constant(value, tf.float32) for name, value in tensors.items()}
    return tf.raw_ops.BlockLSTM(seq_len_max=len(tensors["x"]), **values, **options)._asdict()


if __name__ == "__main__":
    kinds = {"LSTMCell": lstm_cell, "BlockLSTM": block_lstm}
    answers = {
        case: {name: value.numpy().tolist() for name, value in kinds[kind](*arguments).items()}
        for case, (kind, *arguments) in pickle.loads(Path(sys.argv[1]).read_bytes()).items()
    }
    Path(sys.argv[2]).write_bytes(pickle.dumps(answers))
