"""What a host's name or address says of where it is."""

import ipaddress


def is_everywhere(host: str) -> bool:
    address = address_of(host.strip("[]"))
    return address.is_unspecified if address else host == "0"


def is_loopback(host: str) -> bool:
    address = address_of(host.strip("[]"))
    return address.is_loopback if address else host.lower() == "localhost"


def address_of(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None
