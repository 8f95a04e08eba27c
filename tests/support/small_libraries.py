"""Compiles small shared libraries, to stand for a faulty engine, its dependencies or a driver."""

import os
import subprocess
from pathlib import Path

CC = os.environ.get("CC", "cc")


def clang_for(target: str) -> str:
    """A `compiler` for any system, which needs none of that system's files."""
    linker = "-fuse-ld=lld"
    if "mingw" in target:
        linker = "-fuse-ld=lld-16 -Wl,-Xlink=-force:unresolved"  # There is no start-up code.
    elif "apple" in target:
        linker += " -Wl,-fixup_chains"  # The older form needs a function of libSystem's.
    return f"clang-16 -w -nostdlib --target={target} {linker}"


def compile_library(path: Path, source: str, *options: object, compiler: str = CC) -> Path:
    """`options` may name libraries to link with."""
    path.parent.mkdir(parents=True, exist_ok=True)
    command = [*compiler.split(), "-shared", "-fPIC", "-xc", "-", "-xnone", "-o", path, *options]
    subprocess.run(list(map(str, command)), input=source, text=True, check=True)
    return path


def elf_library(path: Path, *needs: Path, options=(), version=None, compiler=CC) -> Path:
    """Calls a function of each of `needs`, and defines one, under the symbol version if given."""
    options = [f"-Wl,-soname,{path.name}", "-nostdlib", *options]
    if version:
        path.parent.mkdir(parents=True, exist_ok=True)
        (script := path.with_name("versions.map")).write_text(f"{version} {{ global: *; }};")
        options.append(f"-Wl,--version-script={script}")
    return compile_library(path, calling_source(path, needs), *options, *needs, compiler=compiler)


def calling_source(path: Path, needs) -> str:
    own, *theirs = ("f_" + each.name.encode().hex() for each in (path, *needs))
    declarations = "".join(f"int {name}(void);" for name in theirs)
    return f"{declarations} int {own}(void) {{ return 1{''.join(f' + {n}()' for n in theirs)}; }}"
