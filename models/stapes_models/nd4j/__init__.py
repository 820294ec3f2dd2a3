"""libnd4j's LSTM ops on NumPy arrays, with its arguments and weight layouts."""

from stapes_models.nd4j.block import lstm_block_cell, lstm_block_to_stack
from stapes_models.nd4j.layer import lstm_layer, lstm_layer_cell, lstm_layer_to_stack
from stapes_models.nd4j.projected import lstm, lstm_cell, lstm_to_stack

__all__ = [
    "lstm",
    "lstm_block_cell",
    "lstm_block_to_stack",
    "lstm_cell",
    "lstm_layer",
    "lstm_layer_cell",
    "lstm_layer_to_stack",
    "lstm_to_stack",
]
