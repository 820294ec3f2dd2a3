"""Saves and runs a small model. Runs in TensorFlow's own environment; see support/oracles.py."""

import pickle
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

folder = pickle.loads(Path(sys.argv[1]).read_bytes())
random, weights = np.random.default_rng(0), {}


def variable(name, *shape):
    low = 0.5 if name.endswith("variance") else -0.8
    weights[name] = random.uniform(low, 0.8, shape).astype(np.float32)
    return weights[name]


def run(layer, x):
    layer.build(x.shape)
    layer.set_weights([variable(f"{layer.name}/{w.name}", *w.shape) for w in layer.weights])
    return layer(x)


frames = random.standard_normal((31, 13)).astype(np.float32)
x = run(keras.layers.Conv2D(3, (3, 4), (2, 2), name="conv"), frames[None, ..., None])
x = tf.nn.relu(run(keras.layers.BatchNormalization(name="norm"), x))
x = run(keras.layers.LSTM(7, return_sequences=True, name="lstm"), tf.reshape(x, [1, 15, -1]))
x = tf.raw_ops.BlockLSTM(
    seq_len_max=15,
    x=tf.transpose(x, [1, 0, 2]),
    cs_prev=tf.zeros([1, 6]),
    h_prev=tf.zeros([1, 6]),
    w=variable("block/kernel", 13, 24),
    b=variable("block/bias", 24),
    use_peephole=True,
    **{f"wc{gate}": variable(f"block/w_{gate}_diag", 6) for gate in "ifo"},
).h
y = run(keras.layers.Dense(5, name="dense"), x[:, 0])
np.savez(f"{folder}/weights.npz", **weights)
np.savez(f"{folder}/example.npz", input=frames, output=y.numpy())
Path(sys.argv[2]).write_bytes(pickle.dumps(None))
