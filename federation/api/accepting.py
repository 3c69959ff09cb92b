"""Accepts connections to the hub's API at a pace that does not stall the open ones.

A TLS handshake blocks the event loop for a millisecond or two, before the client has shown a token.
If the hub accepted every waiting connection at once, a burst of hundreds would delay all requests.
So it pauses briefly after each one.
"""

import asyncio
import socket
import ssl
from collections.abc import Callable

import structlog

_BACKLOG = 1024
_PAUSE_SECONDS = 0.003
_HANDSHAKE_SECONDS = 30

log = structlog.get_logger()


async def accept_connections(
    listener: socket.socket, tls: ssl.SSLContext, protocol: Callable[[], asyncio.BaseProtocol]
) -> None:
    loop = asyncio.get_running_loop()
    listener.listen(_BACKLOG)
    listener.setblocking(False)

    async def handshake(connection: socket.socket) -> None:
        try:
            await loop.connect_accepted_socket(
                protocol, connection, ssl=tls, ssl_handshake_timeout=_HANDSHAKE_SECONDS
            )
        except OSError as error:
            log.debug("a TLS handshake failed", error=repr(error))

    async with asyncio.TaskGroup() as handshakes:
        while True:
            try:
                connection, _ = await loop.sock_accept(listener)
            except OSError as error:
                log.warning("cannot accept a connection", error=str(error))
                await asyncio.sleep(1)
            else:
                handshakes.create_task(handshake(connection))
                await asyncio.sleep(_PAUSE_SECONDS)
