"""Free ports on loopback."""

import errno
import random
import socket

LOOPBACK = "127.0.0.1"

# Below the range that the kernel gives to outgoing connections, which could otherwise take a port
# between our choosing it and a server binding it.
_unused = random.sample(range(20000, 32000), k=12000)


def free_port() -> int:
    while True:
        port = _unused.pop()
        with socket.socket() as probe:
            try:
                probe.bind((LOOPBACK, port))
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
            else:
                return port
