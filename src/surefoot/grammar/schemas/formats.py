"""The string formats of JSON Schema, OpenAPI and pydantic.

Each pattern allows only valid values that JSON writes without an escape, and no endless number.
"""

import ipaddress
import json
import re
from collections.abc import Callable

_HEX = "[0-9a-fA-F]"

_YEAR = "([1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
_FOURTH = "(0[48]|[2468][048]|[13579][26])"
_DAY = "((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
_DATE = f"({_YEAR}-{_DAY}|([0-9]{{2}}{_FOURTH}|{_FOURTH}00)-02-29)"
_MINUTE = "([01][0-9]|2[0-3]):[0-5][0-9]"
_TIME = rf"{_MINUTE}:[0-5][0-9](\.[0-9]{{1,9}})?(Z|[+-]{_MINUTE})"

# Few enough digits for Python's `timedelta`.
_N = "[0-9]{1,6}"
_HOURS = f"T({_N}H({_N}M({_N}S)?)?|{_N}M({_N}S)?|[0-9]{{1,9}}S)"
_DURATION = f"P({_N}W|{_HOURS}|({_N}Y({_N}M({_N}D)?)?|{_N}M({_N}D)?|{_N}D)({_HOURS})?)"

_OCTET = "(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
_IPV4 = rf"{_OCTET}(\.{_OCTET}){{3}}"
_IPV4_PREFIX = "(/(3[0-2]|[12]?[0-9]))?"
_IPV6_PREFIX = "(/(12[0-8]|1[01][0-9]|[1-9]?[0-9]))?"


def _ipv6() -> str:
    """Eight groups, or at most seven around a `::`."""
    group = _HEX + "{1,4}"
    forms = [f"{group}(:{group}){{7}}"]
    for before in range(8):
        head = f"({group}:){{{before}}}" if before else ":"
        tail = f"({group}(:{group}){{0,{6 - before}}})?" if before < 7 else ""
        forms.append(f"{head}:{tail}")
    return f"({'|'.join(forms)})"


_IPV6 = _ipv6()
_IPV4_INTERFACE, _IPV6_INTERFACE = _IPV4 + _IPV4_PREFIX, _IPV6 + _IPV6_PREFIX

# The last label starts with a letter, or it could be taken for part of an address.
_LABEL_END = "([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?"
_LABEL, _LAST_LABEL = "[a-zA-Z0-9]" + _LABEL_END, "[a-zA-Z]" + _LABEL_END
_HOST = rf"({_LABEL}\.){{0,9}}{_LAST_LABEL}"
_WORD = "[a-zA-Z0-9!#$%&'*+/=?^_`{|}~-]+"
_EMAIL = rf"{_WORD}(\.{_WORD})*@({_LABEL}\.){{1,9}}[a-zA-Z]{{2,63}}"

_PORT = "([0-9]{1,4}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5])"
_SCHEME = "[a-zA-Z][a-zA-Z0-9+.-]{0,39}"


def _in_uri(others: str) -> str:
    return f"([a-zA-Z0-9._~!$&'()*+,;={others}-]|%{_HEX}{{2}})"


_PATH = f"(/{_in_uri(':@/')}*)?"
_AUTHORITY = rf"//({_in_uri(':')}+@)?({_HOST}|{_IPV4}|\[{_IPV6}\])(:{_PORT})?"
_ENDING = rf"(\?{_in_uri(':@/?')}*)?(#{_in_uri(':@/?')}*)?"
_URI = f"({_SCHEME}:({_AUTHORITY}{_PATH}|/?{_in_uri(':@')}+{_PATH})|file:///{_in_uri(':@/')}*)"
_REFERENCE = f"({_URI}|{_AUTHORITY}{_PATH}|{_in_uri('@')}+{_PATH}|/({_in_uri(':@')}+{_PATH})?)?"
_VARIABLES = r"\{[+#./;?&]?[a-zA-Z0-9_]+\*?(,[a-zA-Z0-9_]+\*?)*\}"
_POINTER = r'(/([^\x00-\x1f"\\/~\x7f]|~[01])*)*'


def _uuid(version: str = _HEX, variant: str = _HEX) -> str:
    return f"{_HEX}{{8}}-{_HEX}{{4}}-{version}{_HEX}{{3}}-{variant}{_HEX}{{3}}-{_HEX}{{12}}"


def _base64(last_two: str) -> str:
    digit = f"[A-Za-z0-9{last_two}]"
    return f"({digit}{{4}})*({digit}{{2}}==|{digit}{{3}}=)?"


PATTERNS = {
    name: pattern
    for names, pattern in {
        "date": _DATE,
        "time": _TIME,
        "date-time": f"{_DATE}T{_TIME}",
        "duration": _DURATION,
        "email idn-email": _EMAIL,
        "name-email": f"{_EMAIL}|([a-zA-Z0-9'-]+ )+<{_EMAIL}>",
        "hostname idn-hostname": _HOST,
        "ipv4": _IPV4,
        "ipv6": _IPV6,
        "ipvanyaddress": f"{_IPV4}|{_IPV6}",
        "ipv4interface ipv4network": _IPV4_INTERFACE,
        "ipv6interface ipv6network": _IPV6_INTERFACE,
        "ipvanyinterface ipvanynetwork": f"{_IPV4_INTERFACE}|{_IPV6_INTERFACE}",
        "uri url iri multi-host-uri": _URI + _ENDING,
        "uri-reference iri-reference": _REFERENCE + _ENDING,
        "uri-template": rf"([a-zA-Z0-9._~!$&()*+,;=:@/?#-]|{_VARIABLES})*",
        "json-pointer": _POINTER,
        "relative-json-pointer": f"(0|[1-9]{{1,3}})(#|{_POINTER})",
        "uuid": _uuid(),
        **{f"uuid{version}": _uuid(str(version), "[89abAB]") for version in range(1, 9)},
        "fraction": "-?[0-9]{1,20}(/[1-9][0-9]{0,19})?",
        "base64 byte": _base64("+/"),
        "base64url": _base64("_-"),
    }.items()
    for name in names.split()
}

# Those that no pattern can ensure. Each raises for a text that is not valid.
CHECKS: dict[str, Callable[[str], object]] = {
    "ipv4network": ipaddress.IPv4Network,
    "ipv6network": ipaddress.IPv6Network,
    "ipvanynetwork": ipaddress.ip_network,
    "json-string": json.loads,
    "regex": re.compile,
}


def is_known(name: str | None) -> bool:
    return name in PATTERNS or name in CHECKS or name in (None, "binary", "password")
