"""The predictor and joiner, which a bundle holds as one small graph."""

from __future__ import annotations

import contextlib
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from stapes.errors import DeviceError, ModelError
from stapes.native import ops

JOINER_FILE = "joiner.onnx"
NO_TOKEN = -1  # fills the context before a stream's first token


class Joiner:
    """(encoder frames [N, width], last tokens [N, context]) -> log probabilities [N, tokens].

    It always runs on the CPU in float32: it is under 1% of the encoder's arithmetic, and its
    errors would go straight into the choice of token.
    """

    def __init__(self, model: Path | bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        with contextlib.suppress(DeviceError):  # then the graph's own fallback runs
            ops.register(options, "float32")
        try:
            self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
            shapes = {value.name: value.shape for value in self._session.get_inputs()}
            self.width = int(shapes["encoded"][1])
            self.context_size = int(shapes["context"][1])
            self.token_count = int(self._session.get_outputs()[0].shape[1])
        except Exception as error:  # ONNX Runtime's errors share no other base
            raise ModelError(f"the bundle's {JOINER_FILE} cannot be loaded: {error}") from None

    def __call__(
        self, encoded: NDArray[np.float32], contexts: NDArray[np.int64]
    ) -> NDArray[np.float32]:
        scores: NDArray[np.float32]
        (scores,) = self._session.run(None, {"encoded": encoded, "context": contexts})
        return scores
