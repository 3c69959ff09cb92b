"""Limits the memory that each connection to the hub's API can hold.

With the default buffer sizes, a stalled connection holds about 1 MB.
"""

import ctypes
import socket
from typing import Any, cast

from aiohttp import web

from federation.api.sending import CHUNK_BYTES

READ_BUFFER_BYTES = 48 * 1024

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
"""The numbers of two `mallopt` parameters, from glibc's malloc.h."""


def tune_listener(listener: socket.socket) -> None:
    # TLS and HTTP each buffer as much as one read from the socket returns.
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, READ_BUFFER_BYTES)
    # By default glibc soon serves large blocks from its heap, which seldom shrinks. These
    # thresholds make it use mmap, so that a freed block goes back to the operating system.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 192 * 1024)
        mallopt(_M_TRIM_THRESHOLD, 4 * 1024 * 1024)


def limit_connection(request: web.Request) -> None:
    """Limit what TLS buffers of a request body that is queued, and of an unread response."""
    if (transport := cast(Any, request.transport)) and not transport.is_closing():
        transport.set_read_buffer_limits(READ_BUFFER_BYTES)
        transport.set_write_buffer_limits(CHUNK_BYTES)
