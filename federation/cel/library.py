"""Implements the functions that Kubernetes adds to CEL: quantities, URLs, IPs, CIDRs and more.

They are needed where Tenantry checks or evaluates a policy itself, outside an API server.

The CEL library has no custom types. So a quantity, URL, IP address, CIDR or version is carried as
bytes, which policies on JSON have no other use for: one letter for its type, then its canonical
text. A quantity's text is in thousandths, so `500m` is `b"q500"`.

A signature is written as `receiver.name(parameters) result`, with one letter of `_TYPES` for each
type. So `o.containsIP(s) b` is a method of such an opaque value, from a string to a bool.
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
_API_SERVER_ONLY = {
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
        types = [_TYPES[letter] for letter in head[0] * is_method + parameters]
        overload = cel.Overload(f"k8s_{serial}", _TYPES[result], types, is_method, implementation)
        overloads.setdefault(head[2:] if is_method else head, []).append(overload)
    return [cel.FunctionDecl(name, forms) for name, forms in overloads.items()]


def _functions() -> Iterator[tuple[str, Callable[..., Any]]]:
    """Each function's signature and implementation."""
    parsers = {"Quantity": _quantity, "URL": _url, "IP": _ip, "CIDR": _cidr, "Semver": _semver}
    for name, parse in parsers.items():
        yield f"{name.lower()}(s) o", parse
        yield f"is{name}(s) b", _succeeds(parse)
    yield from (_QUANTITY_FUNCTIONS | _NETWORK_FUNCTIONS | _OTHER_FUNCTIONS).items()
    for count, names in _API_SERVER_ONLY.items():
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


def _as_integer(value: bytes) -> int:
    if _milli(value) % 1000:
        raise ValueError("the quantity is not a whole number")
    return _milli(value) // 1000


def _url(text: str) -> bytes:
    parts = urlsplit(text)
    if not (parts.scheme or text.startswith("/")) or " " in parts.netloc:
        raise ValueError("not an absolute URL or path")
    return b"u" + text.encode()


def _url_parts(url: bytes) -> SplitResult:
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


def _is_global_unicast(value: bytes) -> bool:
    ip = _address(value).ip
    is_special = ip.is_unspecified or ip.is_loopback or ip.is_multicast or ip.is_link_local
    return not is_special and _text(value) != "255.255.255.255"


def _has_all(whole: list[Any], part: list[Any]) -> bool:
    return all(item in whole for item in part)


def _semver(text: str) -> bytes:
    if not _SEMVER.fullmatch(text):
        raise ValueError("not a semantic version")
    return b"v" + text.partition("+")[0].encode()


def _sort_key(value: bytes) -> Any:
    if not (match := _SEMVER.fullmatch(_text(value))):
        return _milli(value)
    *numbers, prerelease = match.groups()
    parts = (prerelease or "").split(".")
    steps = [(0, int(part)) if part.isdecimal() else (1, part) for part in parts]
    return [*map(int, numbers), prerelease is None, steps]


def _compare(first: bytes, second: bytes) -> int:
    return int(_sort_key(first) > _sort_key(second)) - int(_sort_key(first) < _sort_key(second))


def _find_all(text: str, pattern: str, most: int = -1) -> list[str]:
    return [match[0] for match in re.finditer(pattern, text)][: None if most < 0 else most]


_QUANTITY_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "o.isInteger() b": lambda amount: _milli(amount) % 1000 == 0,
    "o.asInteger() i": _as_integer,
    "o.asApproximateFloat() d": lambda amount: _milli(amount) / 1000,
    "sign(o) i": lambda amount: _compare(amount, b"q0"),
    "o.compareTo(o) i": _compare,
    "o.isGreaterThan(o) b": lambda value, other: _compare(value, other) > 0,
    "o.isLessThan(o) b": lambda value, other: _compare(value, other) < 0,
    **dict.fromkeys(["o.add(o) o", "o.add(i) o"], lambda a, b: b"q%d" % (_milli(a) + _milli(b))),
    **dict.fromkeys(["o.sub(o) o", "o.sub(i) o"], lambda a, b: b"q%d" % (_milli(a) - _milli(b))),
}
_NETWORK_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "o.getScheme() s": lambda url: _url_parts(url).scheme,
    "o.getHost() s": lambda url: _url_parts(url).netloc.rpartition("@")[2],
    "o.getHostname() s": lambda url: _url_parts(url).hostname or "",
    "o.getPort() s": lambda url: str(_url_parts(url).port or ""),
    "o.getEscapedPath() s": lambda url: quote(_url_parts(url).path, safe="/%$&+,:;=@"),
    "o.getQuery() m": lambda url: parse_qs(_url_parts(url).query, keep_blank_values=True),
    "ip.isCanonical(s) b": lambda text: _text(_ip(text)) == text,
    "o.family() i": lambda ip: _address(ip).version,
    "o.isUnspecified() b": lambda ip: _address(ip).ip.is_unspecified,
    "o.isLoopback() b": lambda ip: _address(ip).ip.is_loopback,
    "o.isLinkLocalUnicast() b": lambda ip: _address(ip).ip.is_link_local,
    "o.isLinkLocalMulticast() b": lambda ip: (
        _contains(b"c224.0.0.0/24", ip) or _contains(b"cff02::/16", ip)
    ),
    "o.isGlobalUnicast() b": _is_global_unicast,
    "o.containsIP(o) b": _contains,
    "o.containsIP(s) b": lambda cidr, text: _contains(cidr, _ip(text)),
    "o.containsCIDR(o) b": _contains,
    "o.containsCIDR(s) b": lambda cidr, text: _contains(cidr, _cidr(text)),
    "o.ip() o": lambda cidr: _ip(str(_address(cidr).ip)),
    "o.masked() o": lambda cidr: _cidr(str(_address(cidr).network)),
    "o.prefixLength() i": lambda cidr: _address(cidr).network.prefixlen,
}
_OTHER_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "o.major() i": lambda version: _sort_key(version)[0],
    "o.minor() i": lambda version: _sort_key(version)[1],
    "o.patch() i": lambda version: _sort_key(version)[2],
    "s.find(s) s": lambda text, pattern: "".join(_find_all(text, pattern, 1)),
    "s.findAll(s) l": _find_all,
    "s.findAll(si) l": _find_all,
    "l.isSorted() b": lambda items: all(a <= b for a, b in itertools.pairwise(items)),
    "l.sum() d": sum,
    "l.min() d": min,
    "l.max() d": max,
    "sets.contains(ll) b": _has_all,
    "sets.intersects(ll) b": lambda one, other: any(item in one for item in other),
    "sets.equivalent(ll) b": lambda a, b: _has_all(a, b) and _has_all(b, a),
    # These are not Kubernetes' own. The engine rewrites two-variable macros to use them.
    "l.entries() l": lambda items: [[at, item] for at, item in enumerate(items)],
    "m.entries() l": lambda items: [[key, value] for key, value in items.items()],
    "l.fromEntries() m": dict,
}
