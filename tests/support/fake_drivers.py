"""NVIDIA drivers that misbehave in ways that the simulator cannot: they crash, or never return."""

import re
from pathlib import Path

from support.shared_data import REPOSITORY
from support.small_libraries import CC, compile_library

_API = (REPOSITORY / "vendor/engine/src/backends/cuda/driver_api.h").read_text()
CRASH = "*(volatile int*)0 = 0;"
HANG = "unsigned sleep(unsigned); for (;;) sleep(100);"
STUB = {"cuDriverGetVersion": "return 34;", "cuInit": "return 34;"}


def fake_driver(path: Path, *, on_load="", version=13000, compiler=CC, **bodies: str) -> Path:
    """One that finds no GPU, unless `bodies` gives its functions other C code."""
    functions = dict.fromkeys(re.findall(r"X\((cu\w+)", _API), "return 100;")
    functions |= {"cuDriverGetVersion": f"*first = {version};", **bodies}
    source = f"__attribute__((constructor)) static void on_load(void) {{ {on_load} }}\n"
    source += "".join(
        f"int {name}(int* first) {{ {body} return 0; }}\n" for name, body in functions.items()
    )
    return compile_library(path, source, "-w", compiler=compiler)
