"""Messages between a caller and its worker, on a socket that nothing else writes to."""

import pickle
import socket
import struct
from typing import Any

_LENGTH = struct.Struct("<Q")
_SMALL = 1 << 16  # bytes

# What the caller tells the supervisor. START comes with the socket that the new child serves.
START, KILL = b"s", b"k"


def send(channel: socket.socket, message: Any) -> None:
    """Large arrays and models go as they lie in memory, and are not copied into the pickle."""
    buffers: list[pickle.PickleBuffer] = []
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL, buffer_callback=buffers.append)
    parts = [memoryview(data), *(buffer.raw() for buffer in buffers)]
    parts.insert(0, memoryview(b"".join(map(_LENGTH.pack, [len(parts), *map(len, parts)]))))
    if sum(map(len, parts)) <= _SMALL:  # Each write would wake the other side.
        parts = [memoryview(b"".join(parts))]
    for part in filter(len, parts):
        channel.sendall(part)


def receive(channel: socket.socket) -> Any:
    """Raises `EOFError` if the other side has gone."""
    (count,) = _LENGTH.unpack(_read(channel, _LENGTH.size))
    lengths = _LENGTH.iter_unpack(_read(channel, count * _LENGTH.size))
    data, *buffers = [_read(channel, length) for (length,) in lengths]
    return pickle.loads(data, buffers=buffers)


def _read(channel: socket.socket, length: int) -> bytearray:
    data = bytearray(length)
    rest = memoryview(data)
    while rest:
        if not (count := channel.recv_into(rest)):
            raise EOFError
        rest = rest[count:]
    return data
