"""The settings that decide what a campaign draws and finds. A folder resumes only with its own."""

from dataclasses import dataclass, field
from typing import Any

from refonnx.errors import RefOnnxError
from refonnx.strategies.options import Options, Region
from refonnx.values.dtypes import dtype_name


@dataclass(frozen=True, slots=True)
class Scope:
    """The cases to draw."""

    ops: tuple[str, ...] | None = None
    dtypes: tuple[str, ...] | None = None
    opset: int | None = None
    max_nodes: int | None = None
    regions: tuple[Region, ...] = ()  # of the user's own models

    def options(self, max_nodes: int | None = None) -> Options:
        try:
            most = max_nodes or self.max_nodes
            return Options(self.ops, self.dtypes, self.opset, 1, most, regions=self.regions)
        except ValueError as error:
            raise RefOnnxError(str(error)) from error

    def canonical(self) -> "Scope":
        """Checked, and spelt in one way."""
        options = self.options()
        ops = tuple(sorted(options.leaders.items)) if options.named else None
        dtypes = tuple(sorted(map(dtype_name, options.dtypes))) if options.dtypes else None
        return Scope(ops, dtypes, self.opset, self.max_nodes, self.regions)


@dataclass(frozen=True, slots=True)
class CampaignSettings:
    backend: str  # with its options
    scope: Scope = field(default_factory=Scope)
    seed: int = 0
    timeout: float = 20.0
    tolerances: dict[str, Any] = field(default_factory=dict)  # for `settings_from`

    def case_seed(self, number: int) -> int:
        """No two campaigns share one."""
        return (self.seed << 40) + number
