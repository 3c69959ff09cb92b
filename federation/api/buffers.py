"""Keeping the memory of each connection small. By default, a stalled one holds about 1 MB."""

import ctypes
import socket
from typing import Any, cast

from aiohttp import web

from federation.api.sending import PIECE_BYTES

READ_BUFFER_BYTES = 48 * 1024

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def prepare(listener: socket.socket) -> None:
    # Each layer above the socket buffers as much as one read brings.
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, READ_BUFFER_BYTES)
    # Left alone, glibc soon serves large blocks from its heap, which seldom shrinks. A block that
    # is mapped takes memory only where it is used, and gives all of it back when it is freed.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 192 * 1024)
        mallopt(_M_TRIM_THRESHOLD, 4 * 1024 * 1024)


def limit(request: web.Request) -> None:
    """Limit what TLS buffers of a body that has to wait, and of an answer that is not read."""
    if (transport := cast(Any, request.transport)) and not transport.is_closing():
        transport.set_read_buffer_limits(READ_BUFFER_BYTES)
        transport.set_write_buffer_limits(PIECE_BYTES)
