"""What the layers above need to know of an operator without running it.

Each operator names its family in its decorator, and calls it to add more: `MOVES(touches="none")`.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, TypeAlias

from refonnx.values.dtypes import Value

Operands: TypeAlias = Collection[int]  # by position
ALL: Operands = range(1 << 30)


@dataclass(frozen=True, slots=True)
class Facts:
    # Each element of the result comes from the elements of these at the same place.
    elementwise: Operands = ()
    # It only copies elements of these. The other operands say where they go.
    copies: Operands = ()
    # Whether these attributes and operands make it compute all the same, as a linear Resize does.
    computes_if: Callable[[Mapping[str, Any], Sequence[Value]], object] | None = None
    holds: bool = False  # It hands on whole values, or makes them from attributes.
    # An element that is set to NaN or to an extreme changes every result that depends on it.
    blends: bool = False
    jumps: bool = False  # Its float results can jump when an operand barely moves.
    scrambles: bool = False  # A result tells nothing of that for a slightly different operand.
    fused: bool = False  # It calls standard operators through `part`, and is judged by them.
    random: bool = False
    unread: Operands = ()  # Only their shape or type is read.
    steers: Operands = ()  # They are indices, axes, sizes or conditions.
    sized_by_data: bool = False  # Its data, and no operand that steers, decides the result's shape.
    touches: Literal["all", "selected", "none"] = "all"  # of its operands' elements

    def __call__(self, **more: Any) -> Self:
        return replace(self, **more)

    def copied(self, attributes: Mapping[str, Any], operands: Sequence[Value]) -> Operands:
        """The operands that one node only copies."""
        return () if self.computes_if and self.computes_if(attributes, operands) else self.copies


COMPUTES = Facts()  # Any element of a result may depend on any element of an operand.
ELEMENTWISE = Facts(elementwise=ALL)
MOVES = Facts(copies=(0,))
VIEWS = MOVES(touches="none")
SELECTS = MOVES(touches="selected")
HOLDS = Facts(holds=True)
BLENDS = Facts(blends=True)
FUSED = Facts(blends=True, fused=True)
RANDOM = Facts(random=True)
