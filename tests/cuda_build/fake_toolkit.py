"""An nvcc that answers at once, for the tests of what the build asks of it."""

from pathlib import Path

ARCHITECTURES = {
    "11.8": "50 52 60 61 70 75 80 86 89 90",
    "12.4": "50 52 53 60 61 62 70 72 75 80 86 87 89 90",
    "12.9": "50 52 53 60 61 62 70 72 75 80 86 87 89 90 100 101 103 120 121",
    "13.0": "75 80 86 87 88 89 90 100 110 103 120 121",
}

# Its fatbin is the magic number and then its own arguments, one a line.
_SCRIPT = r"""#!/bin/sh
case "$*" in
    --version) echo "Cuda compilation tools, release {release}, V{release}.1"; exit;;
    --list-gpu-code) printf 'sm_%s\n' {architectures}; exit;;
    {accepted}) ;;
    *) echo "unsupported GNU version" >&2; exit 1;;
esac
for output; do :; done
(printf '\120\355\125\272\n'; printf '%s\n' "$@") >"$output"
"""


def write_nvcc(root: Path, release: str, accepted: str = "*") -> Path:
    """`accepted` is a shell pattern for the arguments with which compiling succeeds."""
    nvcc = root / "bin" / "nvcc"
    nvcc.parent.mkdir(parents=True)
    nvcc.write_text(
        _SCRIPT.format(release=release, architectures=ARCHITECTURES[release], accepted=accepted)
    )
    nvcc.chmod(0o755)
    return nvcc


def arguments_in(fatbin: bytes) -> list[str]:
    return fatbin[4:].decode().split("\n")[1:-1]
