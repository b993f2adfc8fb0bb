"""As much of the server side of RFC 6455 as a scripted conversation needs."""

from __future__ import annotations

import base64
import hashlib
import struct
from io import BufferedIOBase

TEXT, CLOSE = 0x1, 0x8
HANDSHAKE_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"


def accept_key(client_key: str) -> str:
    return base64.b64encode(hashlib.sha1((client_key + HANDSHAKE_GUID).encode()).digest()).decode()


def frame(opcode: int, payload: bytes = b"") -> bytes:
    first, size = 0x80 | opcode, len(payload)
    if size < 126:
        return struct.pack("!BB", first, size) + payload
    if size < 1 << 16:
        return struct.pack("!BBH", first, 126, size) + payload
    return struct.pack("!BBQ", first, 127, size) + payload


def skip_frame(stream: BufferedIOBase) -> int:
    """Read one frame from a client and return its opcode; the end of the stream counts as CLOSE."""
    head = stream.read(2)
    if len(head) < 2:
        return CLOSE
    size = head[1] & 0x7F
    if size >= 126:
        size = int.from_bytes(stream.read(2 if size == 126 else 8))
    stream.read(4 + size)  # a client's payload always follows a four-byte mask
    return head[0] & 0x0F
