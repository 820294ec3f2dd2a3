"""The options of `lstmLayer` and `lstmLayerCell`."""

from dataclasses import dataclass

from stapes_models.stack import Activation

# By id: the name, and the parameters that it uses.
ACTIVATIONS: dict[int, tuple[str, tuple[str, ...]]] = {
    0: ("tanh", ()),
    1: ("relu", ()),
    2: ("sigmoid", ()),
    3: ("affine", ("alpha", "beta")),
    4: ("leaky_relu", ("alpha",)),
    5: ("thresholded_relu", ("alpha",)),
    6: ("scaled_tanh", ("alpha", "beta")),
    7: ("hard_sigmoid", ()),
    8: ("elu", ("alpha",)),
    9: ("softsign", ()),
    10: ("softplus", ()),
}
INPUT_AXES = {0: "TBI", 1: "BTI", 2: "BIT", 3: "TBI"}  # by data format
FORWARD, BACKWARD, SUM, CONCAT, EXTRA_AXIS = range(5)  # direction modes


@dataclass(frozen=True, kw_only=True)
class CellOptions:
    """The defaults are those of ND4J's Java builder."""

    gate_act: int = 2
    cell_act: int = 0  # of the candidate
    out_act: int = 0  # of the cell, on its way out
    cell_clip: float = 0.0
    gate_alpha: float | None = None
    gate_beta: float | None = None
    cell_alpha: float | None = None
    cell_beta: float | None = None
    out_alpha: float | None = None
    out_beta: float | None = None

    def __post_init__(self) -> None:
        if not self.cell_clip >= 0:
            raise ValueError(f"cell_clip must be zero or more, not {self.cell_clip}")

    def activation(self, role: str) -> Activation:
        """`role` is "gate", "cell" or "out"."""
        number = getattr(self, f"{role}_act")
        if number not in ACTIVATIONS:
            raise ValueError(f"{role}_act must be an activation id from 0 to 10, not {number!r}")
        name, parameters = ACTIVATIONS[number]
        values = {parameter: getattr(self, f"{role}_{parameter}") for parameter in parameters}
        for parameter, value in values.items():
            if value is None:
                raise ValueError(f"{role}_act {number} ({name}) needs {role}_{parameter}")
        return Activation(name, **values)


@dataclass(frozen=True, kw_only=True)
class LayerOptions(CellOptions):
    data_format: int = 0
    direction_mode: int = FORWARD
    ret_full_seq: bool = True
    ret_last_h: bool = False
    ret_last_c: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.data_format not in INPUT_AXES:
            raise ValueError(f"data_format must be from 0 to 3, not {self.data_format!r}")
        if self.direction_mode not in range(5):
            raise ValueError(f"direction_mode must be from 0 to 4, not {self.direction_mode!r}")
        if (self.data_format == 3) != (self.direction_mode == EXTRA_AXIS):
            raise ValueError(
                "data_format 3 and direction_mode 4 go only with each other, not data_format "
                f"{self.data_format} with direction_mode {self.direction_mode}"
            )
        if not (self.ret_full_seq or self.ret_last_h or self.ret_last_c):
            raise ValueError("ask for an output: ret_full_seq, ret_last_h or ret_last_c")

    @property
    def both_ways(self) -> bool:
        return self.direction_mode >= SUM
