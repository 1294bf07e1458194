"""What a user may change about a comparison."""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from typing import Any

from refonnx.differential.open_points import BY_NAME
from refonnx.ops.core.registry import as_dtype
from refonnx.values.dtypes import DType, is_float
from refonnx.values.text import suggestion

CONVENTIONS = tuple(name for name, point in BY_NAME.items() if point.is_convention)


@dataclass(frozen=True, slots=True)
class Settings:
    # If any of these three is given, their sum replaces the derived tolerance of float outputs.
    rtol: float | None = None
    atol: float | None = None
    ulps: float | None = None
    scale: float = 1.0  # multiplies every budget
    computes_in: str | None = None  # a float type narrower than the model declares
    waive: tuple[str, ...] = ()  # conventions

    @property
    def is_fixed(self) -> bool:
        return (self.rtol, self.atol, self.ulps) != (None, None, None)

    @property
    def narrow(self) -> DType | None:
        return None if self.computes_in is None else as_dtype(self.computes_in)

    def changed(self) -> dict[str, Any]:
        """The keywords of `settings_from` that give these settings."""
        defaults = asdict(Settings())
        return {name: value for name, value in asdict(self).items() if value != defaults[name]}


def settings_from(
    *,
    rtol: float | None = None,
    atol: float | None = None,
    ulps: float | None = None,
    scale: float = 1.0,
    computes_in: Any = None,
    waive: str | Iterable[str] = (),
    **others: Any,
) -> Settings:
    for name in others:
        near = suggestion(name, (field.name for field in fields(Settings)))
        raise TypeError(f"unexpected keyword argument {name!r}{near}")
    for name, value in (("rtol", rtol), ("atol", atol), ("ulps", ulps), ("scale", scale)):
        if value is not None and not 0 <= value < math.inf:
            raise ValueError(f"{name} must be a finite number that is not negative, not {value!r}")
    waived = (waive,) if isinstance(waive, str) else tuple(waive)
    for name in waived:
        if name not in CONVENTIONS:
            raise ValueError(
                f"there is no convention {name!r}{suggestion(name, CONVENTIONS)}\n"
                f"Choose from: {', '.join(CONVENTIONS)}"
            )
    return Settings(rtol, atol, ulps, scale, _float_name(computes_in), waived)


def _float_name(dtype: Any) -> str | None:
    if dtype is None:
        return None
    try:
        if is_float(as_dtype(dtype)):
            return as_dtype(dtype).name
    except TypeError:
        pass
    raise ValueError(f"computes_in must be a float type, such as 'float16', not {dtype!r}")
