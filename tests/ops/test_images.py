import io
import sys

import numpy as np
import pytest
from PIL import Image

from refonnx import UnsupportedError
from tests.support import assert_same, run_node

PIXELS = np.random.default_rng(0).integers(0, 256, (3, 4, 3), np.uint8)


def encoded(pixels, kind):
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, kind)
    return np.frombuffer(stream.getvalue(), np.uint8)


@pytest.mark.parametrize("kind", ["PNG", "BMP", "TIFF", "PPM"])
def test_pixel_formats(kind):
    stream, grey = encoded(PIXELS, kind), encoded(PIXELS[..., 0], kind)
    assert_same(run_node("ImageDecoder", stream), PIXELS)
    assert_same(run_node("ImageDecoder", stream, pixel_format="BGR"), PIXELS[..., ::-1])
    assert_same(run_node("ImageDecoder", grey, pixel_format="Grayscale"), PIXELS[..., :1])
    assert_same(run_node("ImageDecoder", grey), PIXELS[..., [0, 0, 0]])


def test_16_bit_grey_is_scaled():
    stream = encoded(PIXELS[..., 0].astype(np.uint16) * 257, "PNG")
    assert_same(run_node("ImageDecoder", stream, pixel_format="Grayscale"), PIXELS[..., :1])


def test_what_cannot_be_decoded_is_empty():
    for stream in encoded(PIXELS, "PNG")[:50], encoded(PIXELS, "GIF"), np.uint8([]):
        assert run_node("ImageDecoder", stream).shape == (0, 0, 3)


def test_without_pillow(monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL", None)
    with pytest.raises(UnsupportedError, match="needs Pillow"):
        run_node("ImageDecoder", np.uint8([1]))
