"""NVIDIA drivers that misbehave in ways that the simulator cannot, and the places of drivers."""

import platform
import re
from pathlib import Path

from support.shared_data import REPOSITORY
from support.small_libraries import CC, compile_library

_API = (REPOSITORY / "vendor/engine/src/backends/cuda/driver_api.h").read_text()
CRASH = "*(volatile int*)0 = 0;"
HANG = "unsigned sleep(unsigned); for (;;) sleep(100);"
STUB = {"cuDriverGetVersion": "return 34;", "cuInit": "return 34;"}

WSL = "usr/lib/wsl/lib"
LINKER = "on-the-linkers-path"
KUBERNETES = "usr/local/nvidia/lib64"
DEBIAN = f"usr/lib/{platform.machine()}-linux-gnu"

# Moves every place of the driver's into the folder $ROOT, and so hides this machine's own too.
_REDIRECT = f"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
void* dlopen(const char* name, int flags) {{
    char moved[4096];
    if (name != NULL && strstr(name, "libcuda.so") != NULL) {{
        const char* folder = *name == '/' ? "" : "/{LINKER}/";
        snprintf(moved, sizeof moved, "%s%s%s", getenv("ROOT"), folder, name);
        name = moved;
    }}
    return ((void* (*)(const char*, int))dlsym(RTLD_NEXT, "dlopen"))(name, flags);
}}
int lstat(const char* name, void* status) {{
    char moved[4096];
    snprintf(moved, sizeof moved, "%s%s", strstr(name, "libcuda.so") ? getenv("ROOT") : "", name);
    return ((int (*)(const char*, void*))dlsym(RTLD_NEXT, "lstat"))(moved, status);
}}
"""


def redirector(path: Path) -> Path:
    """A library for LD_PRELOAD."""
    return compile_library(path, _REDIRECT, "-ldl")


def fake_driver(path: Path, *, on_load="", version=13000, compiler=CC, **bodies: str) -> Path:
    """One that finds no GPU, unless `bodies` gives its functions other C code."""
    functions = dict.fromkeys(re.findall(r"X\((cu\w+)", _API), "return 100;")
    functions |= {"cuDriverGetVersion": f"*first = {version};", **bodies}
    source = f"__attribute__((constructor)) static void on_load(void) {{ {on_load} }}\n"
    source += "".join(
        f"int {name}(int* first) {{ {body} return 0; }}\n" for name, body in functions.items()
    )
    return compile_library(path, source, "-w", compiler=compiler)
