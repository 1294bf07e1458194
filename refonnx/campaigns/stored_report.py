"""What the reports read of a stored `Report.to_dict()`, so that `build` can check it.

A field has a default if some release left it out.
"""

from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

Number: TypeAlias = float | Literal["NaN", "Infinity", "-Infinity"]


@dataclass
class _Element:
    index: list[int]
    expected: Any
    actual: Any
    distance: Number
    allowed: Number


@dataclass
class _Discrepancy:
    output: str
    path: str
    kind: str
    expected: str
    actual: str
    wrong: int
    size: int
    worst: list[_Element]
    pattern: str = ""
    excess: Number | None = None


@dataclass
class _Node:
    name: str
    operator: str
    outputs: list[str]


@dataclass
class _Region:
    nodes: list[_Node]
    discrepancy: _Discrepancy | None


@dataclass
class _Operand:
    name: str
    type: str
    values: str


@dataclass
class _Inside:
    culprit: "_Culprit | None"
    region: _Region | None


@dataclass
class _Culprit(_Node):
    version: int | None
    attributes: dict[str, Any]
    operands: list[_Operand]
    discrepancy: _Discrepancy | None
    inside: _Inside | None = None


@dataclass
class _Overflow:
    nodes: list[_Node]
    type: str
    followed: str


@dataclass
class _Output:
    name: str
    verdict: str
    checked: float | None
    error: Number | None
    allowed: Number | None
    max_error: Number | None
    cosine: Number | None


@dataclass
class StoredReport:
    verdict: str
    kind: str | None = None
    message: str = ""
    log: str = ""
    optimizer: str | None = None
    passes_without: list[str] = field(default_factory=list)
    open_points: list[str] = field(default_factory=list)
    conventions: dict[str, str] = field(default_factory=dict)
    discrepancy: _Discrepancy | None = None
    culprit: _Culprit | None = None
    region: _Region | None = None
    overflow: _Overflow | None = None
    outputs: list[_Output] = field(default_factory=list)
