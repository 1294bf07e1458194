"""The public face of a comparison, and of a predicted conversion."""

import os
from pathlib import Path
from typing import Any, Self

from refonnx.differential.comparison import Comparison, LayerRow, OutputRow, evidence_of
from refonnx.differential.examine import output_rows
from refonnx.differential.lowering.found import Lowering
from refonnx.differential.output import explain, lowering_text, reproducer
from refonnx.differential.shrink import shrink


class Report(Comparison):
    """The verdict on one model and its feeds. `str(report)` explains it."""

    @classmethod
    def _of(cls, comparison: Comparison) -> Self:
        return comparison if isinstance(comparison, cls) else cls(**vars(comparison))

    @property
    def outputs(self) -> list[OutputRow]:
        """For each output its verdict, its error, what was allowed and the share checked."""
        return output_rows(self)

    @property
    def layers(self) -> list[LayerRow]:
        """From a dump or a second model, a row for each value compared, in graph order."""
        layers = evidence_of(self).layers
        return list(layers.rows) if layers else []

    def shrink(self) -> "Report":
        """A report whose model and feeds are minimal, and fail in the same way."""
        return Report._of(shrink(self))

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write a reproducer into a new or empty folder."""
        return reproducer.save(self, Path(folder))

    def to_dict(self) -> dict[str, Any]:
        """The report as `refonnx diff --json` prints it."""
        return explain.as_document(self)

    def __str__(self) -> str:
        return explain.as_text(self)

    def __repr__(self) -> str:
        at = f" at {self.culprit.op_type}" if self.culprit else ""
        return f"<Report: {self.verdict} on {self.backend}{at}>"


class Prediction(Lowering):
    """What a conversion to 16 bits costs, and the nodes to keep. `str(found)` explains it."""

    def to_dict(self) -> dict[str, Any]:
        """As `refonnx precision --json` prints it."""
        return lowering_text.as_document(self)

    def __str__(self) -> str:
        return lowering_text.as_text(self)

    def __repr__(self) -> str:
        return f"<Prediction: {lowering_text.headline(self)}>"
