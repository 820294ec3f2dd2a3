"""Takes tensors out of a weights file by name, checking their shapes."""

import difflib
from collections.abc import Mapping

import numpy as np

from stapes.errors import ModelError
from stapes_export.shapes import check_shape
from stapes_models import stack
from stapes_models.stack import Weights


class Tensors:
    def __init__(self, weights: Mapping[str, Weights], source: object) -> None:
        self.weights = weights
        self.source = source
        self.used: set[str] = set()

    def find(self, name: str) -> Weights:
        if name not in self.weights:
            near = difflib.get_close_matches(name, self.weights, cutoff=0)
            raise ModelError(f"{self.source} has no tensor {name!r}; the nearest are {near}")
        self.used.add(name)
        return self.weights[name].astype(np.float32)

    def take(self, name: str, *sizes: int | None) -> Weights:
        """None stands for any size. A vector may be stored as a matrix of one row."""
        tensor = self.find(name)
        if len(sizes) == 1 and tensor.ndim == 2 and len(tensor) == 1:
            tensor = tensor[0]
        check_shape(str(self.source), name, tensor, *sizes)
        return tensor

    def pytorch_lstm(self, pattern: str, inputs: int, reverse: bool = False) -> stack.Lstmp:
        """One direction of one layer of `nn.LSTM`. `pattern` is like `rnn.{}_l0`."""
        name = pattern.format
        gates, outputs = self.take(name("weight_hh"), None, None).shape
        is_projected = name("weight_hr") in self.weights
        if not is_projected and gates in (outputs, 3 * outputs):
            kind = "a plain RNN" if gates == outputs else "a GRU"
            raise ModelError(f"{name('weight_hh')} belongs to {kind}; only LSTMs are supported")
        bias = np.zeros(gates, np.float32)
        if name("bias_ih") in self.weights:
            bias = self.take(name("bias_ih"), gates) + self.take(name("bias_hh"), gates)
        return stack.Lstmp(
            self.take(name("weight_ih"), gates, inputs).T,
            self.take(name("weight_hh"), gates, outputs).T,
            bias,
            self.take(name("weight_hr"), outputs, gates // 4).T if is_projected else None,
            reverse=reverse,
        )
