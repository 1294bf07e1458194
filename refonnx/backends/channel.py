"""Messages between a caller and its worker, on a socket that nothing else writes to."""

import pickle
import socket
import struct
from typing import Any

_LENGTH = struct.Struct("<Q")

# What the caller tells the supervisor. START comes with the socket that the new child serves.
START, KILL = b"s", b"k"


def send(channel: socket.socket, message: Any) -> None:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    channel.sendall(_LENGTH.pack(len(data)))
    channel.sendall(data)


def receive(channel: socket.socket) -> Any:
    """Raises `EOFError` if the other side has gone."""
    (length,) = _LENGTH.unpack(_read(channel, _LENGTH.size))
    return pickle.loads(_read(channel, length))


def _read(channel: socket.socket, length: int) -> bytearray:
    data = bytearray(length)
    rest = memoryview(data)
    while rest:
        if not (count := channel.recv_into(rest)):
            raise EOFError
        rest = rest[count:]
    return data
