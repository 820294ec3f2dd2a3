"""Saves parameters with Paddle itself. Runs in its own environment; see support/oracles.py."""

import pickle
import sys
from pathlib import Path

import numpy as np
import paddle
from paddle import static

folder, weights = pickle.loads(Path(sys.argv[1]).read_bytes())
paddle.enable_static()
program, startup = static.Program(), static.Program()
with static.program_guard(program, startup):
    for name, values in weights.items():
        initializer = paddle.nn.initializer.Assign(np.array(values, np.float32))
        attributes = paddle.ParamAttr(name, initializer)
        static.create_parameter(np.shape(values), "float32", attr=attributes)
executor = static.Executor(paddle.CPUPlace())
executor.run(startup)
static.io.save_vars(executor, f"{folder}/params", program, vars=program.all_parameters())
static.save(program, f"{folder}/model")

paddle.disable_static()
paddle.seed(0)
layers = paddle.nn.LayerDict({"rnn": paddle.nn.LSTM(13, 6), "out": paddle.nn.Linear(6, 4)})
paddle.save(layers.state_dict(), f"{folder}/dynamic.pdparams")
x = paddle.randn([1, 9, 13])
y = layers["out"](layers["rnn"](x)[0])
Path(sys.argv[2]).write_bytes(pickle.dumps((x[0].tolist(), y[0].tolist())))
