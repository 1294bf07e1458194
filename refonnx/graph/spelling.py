"""Changing how every piece of text in a model is spelt."""

from collections.abc import Callable
from functools import cache
from typing import Any

from google.protobuf.message import Message
from onnx import TensorProto

Spell = Callable[[str | bytes], str]


def respell(message: Message, spell: Spell, *, values: bool = False) -> None:
    """In place: names and, with `values`, the strings of attributes and tensors too."""
    pending = [message]
    while pending:
        part = pending.pop()
        for field, held in _fields(part):
            if field.type == field.TYPE_MESSAGE:
                pending += [held] if isinstance(held, Message) else held
            elif field.type == field.TYPE_STRING or (values and field.type == field.TYPE_BYTES):
                is_single = isinstance(held, str | bytes)
                old = [held] if is_single else list(held)
                new = [
                    spell(x).encode() if field.type == field.TYPE_BYTES else spell(x) for x in old
                ]
                if new != old and is_single:
                    setattr(part, field.name, new[0])
                elif new != old:
                    held[:] = new


def _fields(part: Message) -> list[tuple[Any, Any]]:
    """Listing a tensor's would copy its data."""
    if isinstance(part, TensorProto):
        return [(field, getattr(part, field.name)) for field in _text_of_tensors()]
    return list(part.ListFields())


@cache
def _text_of_tensors() -> list[Any]:
    names = ("name", "doc_string", "string_data", "metadata_props")
    return [TensorProto.DESCRIPTOR.fields_by_name[name] for name in names]
