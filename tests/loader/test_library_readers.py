"""The ELF, PE and Mach-O readers, against binutils and LLVM on files from real linkers."""

import platform
import random
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from support.small_libraries import calling_source, clang_for, compile_library, elf_library
from support.troubleshooting import assert_documented
from surefoot.native import library
from surefoot.native.diagnosis import causes
from surefoot.native.diagnosis.binary import DamagedFileError
from surefoot.native.diagnosis.formats import read_binary
from surefoot.native.diagnosis.host import Host, mapped_files, this_host

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It uses Linux's tools")

MINGW = "x86_64-w64-mingw32-gcc"


def require(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")


def output(*command):
    return subprocess.check_output(command, text=True)


def assert_agrees_with_readelf(path):
    binary = read_binary(path, "")
    dynamic = output("readelf", "--dynamic", "--wide", path)

    def entries(tag):
        return re.findall(rf"\({tag}\).*\[(.*)\]", dynamic)

    assert list(binary.needs) == entries("NEEDED")
    assert [binary.name] == (entries("SONAME") or [None])
    assert [":".join(binary.search_path)] == (entries("RUNPATH") or entries("RPATH") or [""])
    assert binary.has_runpath == bool(entries("RUNPATH"))

    defined, *needs = re.split(r"File: ", output("readelf", "--version-info", "--wide", path))
    assert list(binary.versions) == re.findall(r"Flags: (?!BASE).*Cnt: \d+ +Name: (\S+)", defined)
    assert binary.needed_versions == {
        each.split()[0]: tuple(re.findall(r"Name: (\S+) +Flags: none", each)) for each in needs
    }
    return binary


def assert_damage_is_survived(path):
    """Nothing but the readers' own error may come of a cut or of changed bytes."""
    data, rng = path.read_bytes(), random.Random(0)
    busy = [index for index, byte in enumerate(data) if byte]
    for attempt in range(600):
        damaged = bytearray(data[: rng.randrange(len(data))] if attempt % 4 == 0 else data)
        for _ in range(8 if attempt % 4 else 0):
            index = min(rng.choice(busy) + rng.randrange(4), len(data) - 1)
            damaged[index] = rng.choice([0, 255, rng.randrange(256)])
        path.write_bytes(damaged)
        with suppress(DamagedFileError):
            read_binary(path, "arm64")


def test_elf_libraries_of_this_process():
    library.engine()
    wanted = re.compile(r"(libsurefoot|libc|libm|libstdc\+\+|_multiarray_umath.*)\.so")
    paths = [path for path in map(Path, mapped_files()) if wanted.match(path.name)]
    assert len(paths) >= 3
    for path in paths:
        assert assert_agrees_with_readelf(path).is_library


@pytest.mark.parametrize(
    ("target", "processor"),
    [
        (None, None),
        pytest.param("i686-linux-gnu", "32-bit x86", marks=pytest.mark.full),
        pytest.param("aarch64-linux-gnu", "arm64", marks=pytest.mark.full),
        pytest.param("armv7-linux-gnueabihf", "32-bit ARM", marks=pytest.mark.full),
        pytest.param("powerpc64-linux-gnu", "ppc64", marks=pytest.mark.full),
    ],
)
def test_elf(tmp_path, target, processor):
    options = {"options": ["-Wl,-rpath,$ORIGIN:/opt/a b"]}
    if target:
        require("clang-16", "ld.lld-16")
        options["compiler"] = clang_for(target)
    needed = elf_library(tmp_path / "libneeded.so.2", version="NEEDED_1.5", **options)
    path = elf_library(tmp_path / "libtop.so", needed, version="TOP_1", **options)
    binary = assert_agrees_with_readelf(path)
    assert binary.needed_versions == {"libneeded.so.2": ("NEEDED_1.5",)}
    assert processor in (None, binary.processor)
    assert_damage_is_survived(path)


@pytest.mark.full
@pytest.mark.parametrize(
    ("compiler", "objdump", "processor"),
    [
        (MINGW, "x86_64-w64-mingw32-objdump", "x86-64"),
        (clang_for("i686-w64-mingw32"), "llvm-objdump-16", "32-bit x86"),
        (clang_for("aarch64-w64-mingw32"), "llvm-objdump-16", "arm64"),
    ],
    ids=["MinGW", "32-bit", "arm64"],
)
def test_pe(tmp_path, compiler, objdump, processor):
    require(compiler.split()[0], objdump, *(["ld.lld-16"] if compiler != MINGW else []))

    def dll(name, *needs):
        source = calling_source(tmp_path / name, needs)
        return compile_library(tmp_path / name, source, *needs, compiler=compiler)

    path = dll("top.dll", dll("first.dll"), dll("Second.dll"))
    binary = read_binary(path, "")
    assert (binary.system, binary.processor, binary.is_library) == ("Windows", processor, True)
    assert list(binary.needs) == re.findall(r"DLL Name: (.*)", output(objdump, "-p", path))
    assert {"first.dll", "Second.dll"} <= set(binary.needs)
    assert_damage_is_survived(path)


@pytest.fixture
def dylib(tmp_path):
    require("clang-16", "ld64.lld-16", "llvm-objdump-16", "llvm-lipo-16")

    def build(name, *needs, processor="arm64", folder="@rpath", options=()):
        path = tmp_path / name
        options = [f"-Wl,-install_name,{folder}/{path.name},-rpath,@loader_path/lib", *options]
        compiler = clang_for(f"{processor}-apple-macos13.3")
        return compile_library(
            path, calling_source(path, needs), *options, *needs, compiler=compiler
        )

    return build


@pytest.mark.full
def test_mach_o(dylib, tmp_path):
    weak = ["-weak_library", dylib("weak.dylib")]
    needs = dylib("own.dylib"), dylib("libc++.1.dylib", folder="/usr/lib")
    path = dylib("top.dylib", *needs, options=weak)
    commands = output("llvm-objdump-16", "--macho", "--private-headers", path)

    def texts(command):
        return tuple(re.findall(rf"cmd {command}\n.*\n +(?:name|path) (.*) \(offset", commands))

    binary = read_binary(path, "")
    assert (binary.system, binary.processor, binary.is_library) == ("macOS", "arm64", True)
    assert binary.needs == texts("LC_LOAD_DYLIB") == ("@rpath/own.dylib", "/usr/lib/libc++.1.dylib")
    assert (binary.name,) == texts("LC_ID_DYLIB")
    assert binary.search_path == texts("LC_RPATH")
    assert binary.oldest_macos == (13, 3)

    both = tmp_path / "both.dylib"
    output("llvm-lipo-16", "-create", dylib("x.dylib", processor="x86_64"), path, "-output", both)
    assert read_binary(both, "arm64") == binary
    assert read_binary(both, "x86-64").name == "@rpath/x.dylib"
    assert read_binary(both, "ppc64").processor == "x86-64 and arm64"
    assert_damage_is_survived(path)
    assert_damage_is_survived(both)


@pytest.mark.full
def test_what_a_mac_would_be_told(dylib, tmp_path):
    """With no Mac to refuse these files, this shows only the diagnosis."""
    middle = dylib("lib/middle.dylib", dylib("deep.dylib", folder="/opt/homebrew/lib"))
    path = dylib("top.dylib", middle, dylib("libc++.1.dylib", folder="/usr/lib"))
    assert causes.static_fault(path, Host("macOS", "arm64", macos=(13, 3))).startswith(
        "it needs middle.dylib, which needs /opt/homebrew/lib/deep.dylib, which was not found. "
        "It was sought in /opt/homebrew/lib. Put"
    )
    assert "under Rosetta" in causes.static_fault(path, Host("macOS", "x86-64", macos=(14,)))
    too_old = causes.static_fault(path, Host("macOS", "arm64", macos=(12, 7, 1)))
    assert_documented("macOS is too old", too_old)
    assert "needs 13.3, and this is 12.7.1" in too_old
    assert "built for arm64 macOS, but this Python is for" in causes.static_fault(path)


def test_a_macos_that_hides_its_release_is_not_called_too_old(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    for said, release in (("14.5", (14, 5)), ("10.16", ())):
        monkeypatch.setattr(platform, "mac_ver", lambda said=said: (said, (), ""))
        assert this_host().macos == release
