"""ImageDecoder, on Pillow."""

import io
from typing import Literal

import numpy as np

from refonnx.errors import LimitError, UnsupportedError
from refonnx.ops.core.checks import require
from refonnx.ops.core.context import reserve
from refonnx.ops.core.define import exact
from refonnx.ops.core.facts import COMPUTES
from refonnx.values.dtypes import Array

# The specification's formats alone: some of Pillow's other readers start outside programs.
_FORMATS = ("BMP", "JPEG", "JPEG2000", "TIFF", "PNG", "WEBP", "PPM")


@exact("ImageDecoder", COMPUTES(sized_by_data=True))
def image_decoder(stream: Array, *, pixel_format: Literal["RGB", "BGR", "Grayscale"]) -> Array:
    try:
        from PIL import Image
    except ImportError:
        raise UnsupportedError("ImageDecoder needs Pillow: pip install 'refonnx[images]'") from None
    require(stream.ndim == 1, "the encoded stream must have rank 1")
    mode, channels = ("L", 1) if pixel_format == "Grayscale" else ("RGB", 3)
    try:
        with Image.open(io.BytesIO(stream.tobytes()), formats=_FORMATS) as image:
            reserve((image.height, image.width, 4), stream.dtype)
            if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
                # Pillow would clip 16-bit greys. It keeps the high byte of 16-bit colours.
                grey = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
                pixels = np.atleast_3d(np.asarray(grey.convert(mode)))
            else:
                pixels = np.atleast_3d(np.asarray(image.convert(mode)))
    except Image.DecompressionBombError as error:
        raise LimitError(f"the image is too large to decode: {error}") from None
    except (LimitError, MemoryError):
        raise
    except Exception:  # what cannot be decoded "for any reason" is an empty image
        return np.zeros((0, 0, channels), np.uint8)
    return pixels[..., ::-1] if pixel_format == "BGR" else pixels
