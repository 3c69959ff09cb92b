"""Asking the kernel, over rtnetlink, which of the node's network devices lead into a pod.

The node agent cuts a pod off the network by filtering those devices, such as the node's end of a
veth pair. `Link` is the kernel's word for a network device.
"""

import os
import socket
import struct
from collections.abc import Iterator
from dataclasses import dataclass

# From linux/netlink.h, rtnetlink.h, if_link.h and net_namespace.h.
_NLMSG_ERROR, _NLMSG_DONE = 2, 3
_NLM_F_REQUEST, _NLM_F_DUMP = 0x1, 0x300
_RTM_GETLINK, _RTM_GETNSID = 18, 90
_IFLA_IFNAME, _IFLA_LINK_NETNSID = 3, 37
_NETNSA_NSID, _NETNSA_FD = 1, 3

_MESSAGE = struct.Struct("=IHHII")
_ATTRIBUTE = struct.Struct("=HH")
_LINK = struct.Struct("=4xi8x")
_FAMILY = struct.Struct("=4x")
_INTEGER = struct.Struct("=i")
_BUFFER_BYTES = 256 * 1024


@dataclass(frozen=True)
class Link:
    index: int
    name: str


def links_into(namespace: int) -> list[Link]:
    """The node's devices whose other end is in the network namespace with this file descriptor."""
    # The kernel gives a namespace its ID when it first lists a device that leads there.
    devices = [*_request(_RTM_GETLINK, _LINK.pack(0), dump=True)]
    descriptor = _ATTRIBUTE.pack(_ATTRIBUTE.size + _INTEGER.size, _NETNSA_FD)
    [answer] = _request(_RTM_GETNSID, _FAMILY.pack() + descriptor + _INTEGER.pack(namespace))
    namespace_id = _attributes(answer[_FAMILY.size :])[_NETNSA_NSID]
    if _INTEGER.unpack(namespace_id)[0] < 0:
        return []
    found = []
    for device in devices:
        attributes = _attributes(device[_LINK.size :])
        if attributes.get(_IFLA_LINK_NETNSID) == namespace_id:
            name = os.fsdecode(attributes[_IFLA_IFNAME].rstrip(b"\0"))
            found.append(Link(_LINK.unpack_from(device)[0], name))
    return found


def _request(type_: int, body: bytes, *, dump: bool = False) -> Iterator[bytes]:
    """The body of each message of the answer. Raises `OSError` if the kernel refuses."""
    flags = _NLM_F_REQUEST | (_NLM_F_DUMP if dump else 0)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as kernel:
        kernel.send(_MESSAGE.pack(_MESSAGE.size + len(body), type_, flags, 0, 0) + body)
        while True:
            data = kernel.recv(_BUFFER_BYTES)
            while data:
                length, answer_type, *_ = _MESSAGE.unpack_from(data)
                answer, data = data[_MESSAGE.size : length], data[_aligned(length) :]
                if answer_type in (_NLMSG_ERROR, _NLMSG_DONE):
                    if code := -_INTEGER.unpack_from(answer)[0]:
                        raise OSError(code, os.strerror(code))
                    return
                yield answer
            if not dump:
                return


def _attributes(data: bytes) -> dict[int, bytes]:
    found = {}
    while data:
        length, type_ = _ATTRIBUTE.unpack_from(data)
        found[type_], data = data[_ATTRIBUTE.size : length], data[_aligned(length) :]
    return found


def _aligned(length: int) -> int:
    return (length + 3) & ~3
