"""The functions that Kubernetes adds to CEL.

A quantity, a URL, an address, a range or a version is carried as bytes, which policies on JSON
have no other use for: a letter for its sort, then its canonical text.
"""

import ipaddress
import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import SplitResult, parse_qs, quote, urlsplit

from cel_expr_python import cel

from federation.model.quantity import Quantity

_TYPES = {
    "b": cel.Type.BOOL,
    "d": cel.Type.DYN,
    "i": cel.Type.INT,
    "l": cel.Type.LIST,
    "m": cel.Type.MAP,
    "o": cel.Type.BYTES,
    "s": cel.Type.STRING,
}
_SEMVER = re.compile(r"(\d+)\.(\d+)\.(\d+)(?:-([0-9A-Za-z.-]+))?(?:\+[0-9A-Za-z.-]+)?")
_ONLY_IN_A_MEMBER = {
    0: "allowed reason errored error",
    1: "group resource subresource namespace name check path fieldSelector labelSelector validate",
    2: "serviceAccount",
}
"""The methods of `authorizer` and `format`, by the number of their arguments."""


def declarations() -> list[Any]:
    overloads: dict[str, list[Any]] = {}
    for serial, (signature, implementation) in enumerate(_functions()):
        head, parameters, result = re.split(r"\(|\) ", signature)
        is_method = head[1] == "."
        types = [_TYPES[each] for each in head[0] * is_method + parameters]
        overload = cel.Overload(f"k8s_{serial}", _TYPES[result], types, is_method, implementation)
        overloads.setdefault(head[2:] if is_method else head, []).append(overload)
    return [cel.FunctionDecl(name, each) for name, each in overloads.items()]


def _functions() -> Iterator[tuple[str, Callable[..., Any]]]:
    """Each with its signature, as `receiver.name(parameters) result` in the letters above."""
    parsers = {"Quantity": _quantity, "URL": _url, "IP": _ip, "CIDR": _cidr, "Semver": _semver}
    for name, parse in parsers.items():
        yield f"{name.lower()}(s) o", parse
        yield f"is{name}(s) b", _succeeds(parse)
    yield from _OF_QUANTITIES.items()
    yield from _OF_ADDRESSES.items()
    yield from _OF_THE_REST.items()
    for count, names in _ONLY_IN_A_MEMBER.items():
        yield from ((f"d.{name}({'d' * count}) d", _unavailable) for name in names.split())


def _succeeds(parse: Callable[[str], bytes]) -> Callable[[str], bool]:
    def check(text: str) -> bool:
        try:
            parse(text)
        except ValueError:
            return False
        return True

    return check


def _unavailable(*_: object) -> None:
    raise ValueError("only an API server can answer this")


def _text(value: bytes) -> str:
    return bytes(value[1:]).decode()


def _quantity(text: str) -> bytes:
    return b"q%d" % Quantity.parse(text).milli


def _milli(value: bytes | int) -> int:
    return value * 1000 if isinstance(value, int) else int(_text(value))


def _whole(value: bytes) -> int:
    if _milli(value) % 1000:
        raise ValueError("the quantity is not a whole number")
    return _milli(value) // 1000


def _url(text: str) -> bytes:
    parts = urlsplit(text)
    if not (parts.scheme or text.startswith("/")) or " " in parts.netloc:
        raise ValueError("not an absolute URL or path")
    return b"u" + text.encode()


def _parts(url: bytes) -> SplitResult:
    return urlsplit(_text(url))


def _ip(text: str) -> bytes:
    address = ipaddress.ip_address(text)
    if "%" in text or getattr(address, "ipv4_mapped", None):
        raise ValueError("zones and IPv4-mapped addresses are not allowed")
    return b"a" + str(address).encode()


def _cidr(text: str) -> bytes:
    if not text.partition("/")[2].isdecimal():
        raise ValueError("a CIDR needs the length of its prefix")
    return b"c" + str(ipaddress.ip_interface(text)).encode()


def _address(value: bytes) -> Any:
    return ipaddress.ip_interface(_text(value))


def _contains(outer: bytes, inner: bytes) -> bool:
    large, small = _address(outer).network, _address(inner).network
    return bool(large.version == small.version and small.subnet_of(large))


def _semver(text: str) -> bytes:
    if not _SEMVER.fullmatch(text):
        raise ValueError("not a semantic version")
    return b"v" + text.partition("+")[0].encode()


def _rank(value: bytes) -> Any:
    if not (match := _SEMVER.fullmatch(_text(value))):
        return _milli(value)
    *numbers, preview = match.groups()
    steps = [(0, int(it)) if it.isdecimal() else (1, it) for it in (preview or "").split(".")]
    return [*map(int, numbers), preview is None, steps]


def _compared(first: bytes, second: bytes) -> int:
    return int(_rank(first) > _rank(second)) - int(_rank(first) < _rank(second))


def _found(text: str, pattern: str, most: int = -1) -> list[str]:
    return [each[0] for each in re.finditer(pattern, text)][: None if most < 0 else most]


_OF_QUANTITIES: dict[str, Callable[..., Any]] = {
    "o.isInteger() b": lambda it: _milli(it) % 1000 == 0,
    "o.asInteger() i": _whole,
    "o.asApproximateFloat() d": lambda it: _milli(it) / 1000,
    "sign(o) i": lambda it: _compared(it, b"q0"),
    "o.compareTo(o) i": _compared,
    "o.isGreaterThan(o) b": lambda it, other: _compared(it, other) > 0,
    "o.isLessThan(o) b": lambda it, other: _compared(it, other) < 0,
    **{f"o.add({it}) o": lambda a, b: b"q%d" % (_milli(a) + _milli(b)) for it in "oi"},
    **{f"o.sub({it}) o": lambda a, b: b"q%d" % (_milli(a) - _milli(b)) for it in "oi"},
}
_OF_ADDRESSES: dict[str, Callable[..., Any]] = {
    "o.getScheme() s": lambda it: _parts(it).scheme,
    "o.getHost() s": lambda it: _parts(it).netloc.rpartition("@")[2],
    "o.getHostname() s": lambda it: _parts(it).hostname or "",
    "o.getPort() s": lambda it: str(_parts(it).port or ""),
    "o.getEscapedPath() s": lambda it: quote(_parts(it).path, safe="/%$&+,:;=@"),
    "o.getQuery() m": lambda it: parse_qs(_parts(it).query, keep_blank_values=True),
    "ip.isCanonical(s) b": lambda text: _text(_ip(text)) == text,
    "o.family() i": lambda it: _address(it).version,
    "o.isUnspecified() b": lambda it: _address(it).ip.is_unspecified,
    "o.isLoopback() b": lambda it: _address(it).ip.is_loopback,
    "o.isLinkLocalUnicast() b": lambda it: _address(it).ip.is_link_local,
    "o.isLinkLocalMulticast() b": lambda it: (
        _contains(b"c224.0.0.0/24", it) or _contains(b"cff02::/16", it)
    ),
    "o.isGlobalUnicast() b": lambda it: (
        _text(it) != "255.255.255.255"
        and not any(
            getattr(_address(it).ip, f"is_{sort}")
            for sort in ("unspecified", "loopback", "multicast", "link_local")
        )
    ),
    "o.containsIP(o) b": _contains,
    "o.containsIP(s) b": lambda it, text: _contains(it, _ip(text)),
    "o.containsCIDR(o) b": _contains,
    "o.containsCIDR(s) b": lambda it, text: _contains(it, _cidr(text)),
    "o.ip() o": lambda it: _ip(str(_address(it).ip)),
    "o.masked() o": lambda it: _cidr(str(_address(it).network)),
    "o.prefixLength() i": lambda it: _address(it).network.prefixlen,
}
_OF_THE_REST: dict[str, Callable[..., Any]] = {
    "o.major() i": lambda it: _rank(it)[0],
    "o.minor() i": lambda it: _rank(it)[1],
    "o.patch() i": lambda it: _rank(it)[2],
    "s.find(s) s": lambda text, pattern: "".join(_found(text, pattern, 1)),
    "s.findAll(s) l": _found,
    "s.findAll(si) l": _found,
    "l.isSorted() b": lambda items: all(a <= b for a, b in itertools.pairwise(items)),
    "l.sum() d": sum,
    "l.min() d": min,
    "l.max() d": max,
    "sets.contains(ll) b": lambda whole, part: all(it in whole for it in part),
    "sets.intersects(ll) b": lambda one, other: any(it in one for it in other),
    "sets.equivalent(ll) b": lambda a, b: all(it in a for it in b) and all(it in b for it in a),
    # What `engine` turns the comprehensions with two variables into.
    "l.entries() l": lambda items: [[at, it] for at, it in enumerate(items)],
    "m.entries() l": lambda items: [[key, it] for key, it in items.items()],
    "l.fromEntries() m": dict,
}
