"""What `refonnx.precision` found, as plain data."""

from dataclasses import dataclass, field

from onnx import ModelProto

from refonnx.differential.comparison import LayerRow


@dataclass(frozen=True, slots=True)
class NodeRow(LayerRow):
    """`total` is the error so far with nothing kept, and `note` says why the node is kept."""

    kept: bool = False
    hazard: str = ""  # what it meets in 16 bits, whether or not an output shows that
    mixed: float | None = None  # the error so far in the mixed model


@dataclass(frozen=True, slots=True)
class OutputErrors:
    name: str
    plain: float  # with nothing kept
    error: float  # of the mixed model


@dataclass(frozen=True, eq=False, repr=False)
class Lowering:
    to: str
    tolerance: float
    keep: list[str]  # node names, in graph order
    outputs: list[OutputErrors]
    layers: list[NodeRow]
    model: ModelProto
    unconvertible: list[str] = field(default_factory=list)  # Their operators lack the type.
    opset: int | None = None  # if the model had to be brought to a newer one

    @property
    def error(self) -> float:
        """The relative RMS error of the mixed model's worst output, on the oracle."""
        return max((row.error for row in self.outputs), default=0.0)
