"""Maps as a run holds them."""

from collections.abc import Iterable

from refonnx.values.dtypes import DType, Value


class TypedMap(dict[int | str, Value]):
    """A dict that knows the element type of its values, even when it is empty."""

    def __init__(self, items: Iterable[tuple[int | str, Value]], dtype: DType | None) -> None:
        super().__init__(items)
        self.dtype = dtype
