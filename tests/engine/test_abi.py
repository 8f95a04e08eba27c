"""`surefoot.native.abi` against `surefoot.h`, and the header against the built library."""

import ctypes
import enum
import hashlib
import os
import re
import subprocess
import sys

import pytest

from support.shared_data import REPOSITORY
from surefoot.errors import SurefootError
from surefoot.native import abi, library

HEADER = REPOSITORY / "vendor/engine/include/surefoot_quantize.h"  # It includes the other.
TEXT = HEADER.with_name("surefoot.h").read_text() + HEADER.read_text()
CODE = re.sub(r"/\*.*?\*/|^#.*?$", "", TEXT, flags=re.DOTALL | re.MULTILINE)
FUNCTIONS = {
    name: (result.strip(), [] if parameters == "void" else parameters.split(","))
    for result, name, parameters in re.findall(
        r"SF_API ([\w *]+?)\s*(sf_\w+)\((.*?)\);", CODE, re.S
    )
}
STRUCTS = {
    name: body.split(";")[:-1]
    for name, body in re.findall(r"typedef struct (\w+) \{(.*?)\}", CODE, re.DOTALL)
}
HANDLES = re.findall(r"typedef struct (\w+) \1;", CODE)
CONSTANTS = re.findall(r"\bSF_[A-Z0-9_]+", " ".join(re.findall(r"enum \{(.*?)\}", CODE, re.DOTALL)))

# What the header declares under each SF_ABI_VERSION. Add rows, and never change one.
DIGESTS = {
    2: "87bf1fc4e2b5349c",
    3: "b3ee7a573f8cc6e3",
    4: "257995205a2fd93b",
    5: "36bd49ec97cd8e18",
}

SCALARS = {
    "void": None,
    "char": ctypes.c_char,
    "uint8_t": ctypes.c_uint8,
    "int32_t": ctypes.c_int32,
    "int64_t": ctypes.c_int64,
    "uint64_t": ctypes.c_uint64,
    "float": ctypes.c_float,
    "double": ctypes.c_double,
    "sf_status": abi.StatusCode,
}


def subclasses_in_abi(base):
    classes = [value for value in vars(abi).values() if isinstance(value, type)]
    return [cls for cls in classes if issubclass(cls, base) and cls is not base]


OUR_STRUCTS = {
    "sf" + re.sub("([A-Z])", r"_\1", cls.__name__).lower(): cls
    for cls in subclasses_in_abi(ctypes.Structure)
}


def ctypes_type(spelling):
    base = re.sub(r"\bconst\b|\*", "", spelling).strip()
    result = (SCALARS | OUR_STRUCTS | dict.fromkeys(HANDLES))[base]
    for _ in range(spelling.count("*")):
        result = ctypes.c_void_p if result is None else ctypes.POINTER(result)
    return result


def declared(declaration):
    """The name and ctypes type of a field or a parameter."""
    spelling, name, length = re.fullmatch(r"(.+?)(\w+)(?:\[(\d+)\])?", declaration.strip()).groups()
    return name, ctypes_type(spelling) * int(length) if length else ctypes_type(spelling)


def declarations_digest(header):
    """Of all but comments, whitespace and the version itself."""
    code = re.sub(r"/\*.*?\*/|//[^\n]*|\\\n", " ", header, flags=re.DOTALL)
    code = re.sub(r"#\s*define\s+SF_ABI_VERSION\s+\d+", "", code)
    return hashlib.sha256(" ".join(re.findall(r"\w+|\S", code)).encode()).hexdigest()[:16]


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """The values of constant expressions, as a C compiler sees the header."""
    expressions = ["SF_ABI_VERSION", "sizeof(sf_status)", *CONSTANTS]
    for struct, fields in STRUCTS.items():
        expressions += [f"sizeof({struct})", f"_Alignof({struct})"]
        expressions += [f"offsetof({struct}, {declared(field)[0]})" for field in fields]
    prints = "".join(f'printf("%lld\\n", (long long)({value}));\n' for value in expressions)
    probe = tmp_path_factory.mktemp("abi") / "probe"
    subprocess.run(
        [
            *os.environ.get("CC", "cc").split(),
            "-std=c11",
            "-pedantic-errors",
            "-xc",
            "-",
            "-o",
            probe,
        ],
        input=f'#include "{HEADER}"\n#include <stddef.h>\n#include <stdio.h>\n'
        f"int main(void) {{\n{prints}}}\n",
        text=True,
        check=True,
    )
    return dict(zip(expressions, map(int, subprocess.check_output(probe).split()), strict=True))


def test_the_whole_header_was_parsed():
    assert set(FUNCTIONS) == set(re.findall(r"(\w+)\(", CODE))
    assert len(STRUCTS) + len(HANDLES) == len(re.findall(r"\b(?:struct|union)\b", CODE))
    assert set(CONSTANTS) == set(re.findall(r"\bSF_\w+", CODE)) - {"SF_API"}


def test_abi_version(compiled):
    assert abi.ABI_VERSION == compiled["SF_ABI_VERSION"] == library.engine().sf_abi_version()


def test_the_version_changes_with_the_declarations(compiled):
    """The loader has only this number by which to refuse a library built from another header."""
    version, digest = compiled["SF_ABI_VERSION"], declarations_digest(TEXT)
    newest = max(DIGESTS)
    assert (version, digest) == (newest, DIGESTS[newest]), (
        f"surefoot.h is no longer that of ABI version {newest}. Set SF_ABI_VERSION there and "
        f"ABI_VERSION in native/abi.py to {newest + 1}, and add "
        f'`{newest + 1}: "{digest}"` to DIGESTS in this file.'
    )


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("/*", "/* More words.", True),
        (";\n", "; // A remark.\n", True),
        (", ", " ,\n\t", True),
        ("SF_ABI_VERSION ", "SF_ABI_VERSION 9", True),
        ("int64_t size;", "int32_t size;", False),
        ("SF_OK = 0", "SF_OK = -1", False),
        ("SF_API int32_t sf_abi_version(void);", "", False),
        ("#include", "#pragma pack(1)\n#include", False),
    ],
)
def test_the_digest_sees_only_declarations(old, new, is_same):
    header = TEXT
    assert old in header
    assert (declarations_digest(header.replace(old, new)) == declarations_digest(header)) == is_same


def test_constants(compiled):
    ours = {}
    for cls in subclasses_in_abi(enum.IntEnum):
        prefix = "SF_" if cls is abi.Status else f"SF_{cls.__name__.upper()}_"
        ours |= {prefix + name: member.value for name, member in cls.__members__.items()}
    assert ours == {name: compiled[name] for name in CONSTANTS}
    assert ctypes.sizeof(abi.StatusCode) == compiled["sizeof(sf_status)"]


def test_both_sides_have_the_same_names():
    assert set(OUR_STRUCTS) == set(STRUCTS)
    assert set(abi.PROTOTYPES) == set(FUNCTIONS)


@pytest.mark.parametrize("name", STRUCTS)
def test_struct_layout(compiled, name):
    ours = OUR_STRUCTS[name]
    assert list(ours._fields_) == [declared(field) for field in STRUCTS[name]]
    assert ctypes.sizeof(ours) == compiled[f"sizeof({name})"]
    assert ctypes.alignment(ours) == compiled[f"_Alignof({name})"]
    for field, _ in ours._fields_:
        assert getattr(ours, field).offset == compiled[f"offsetof({name}, {field})"]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_prototype(name):
    result, parameters = FUNCTIONS[name]
    expected = [ctypes_type(result), *(declared(parameter)[1] for parameter in parameters)]
    text = ctypes.POINTER(ctypes.c_char)
    assert [text if kind is ctypes.c_char_p else kind for kind in abi.PROTOTYPES[name]] == expected


@pytest.mark.parametrize("status", [status for status in abi.Status if status != abi.Status.OK])
def test_every_failure_has_an_exception(status):
    with pytest.raises(SurefootError):
        library._check_status(abi.StatusCode(status))


@pytest.mark.parametrize(
    "name", [name for name, types in abi.PROTOTYPES.items() if types[0] is abi.StatusCode]
)
def test_null_pointers_are_refused(name):
    """In a process of its own, since the likely failure is a crash."""
    integers = (ctypes.c_int32, ctypes.c_int64, ctypes.c_uint64)
    arguments = ", ".join(
        f"c.{kind.__name__}(1)" if kind in integers else "None" for kind in abi.PROTOTYPES[name][1:]
    )
    call = f"import ctypes as c, sys; sys.exit(c.CDLL(sys.argv[1]).{name}({arguments}))"
    status = subprocess.call([sys.executable, "-c", call, library.find_library()])
    assert status == abi.Status.ERROR_ARGUMENT


@pytest.mark.skipif(sys.platform != "linux", reason="It reads an ELF file")
def test_the_library_exports_only_the_header():
    command = ["nm", "--dynamic", "--defined-only", library.find_library()]
    lines = subprocess.check_output(command, text=True).splitlines()
    assert {line.split()[-1] for line in lines} == set(FUNCTIONS)


@pytest.mark.skipif(sys.platform != "linux", reason="It reads an ELF file")
def test_the_library_needs_only_the_c_and_cpp_runtimes():
    table = subprocess.check_output(["readelf", "--dynamic", library.find_library()], text=True)
    needed = set(re.findall(r"\(NEEDED\).*\[(lib[\w+]+)", table))
    runtimes = {"libc", "libm", "libdl", "libpthread", "libgcc_s", "libstdc++", "libc++"}
    assert "libc" in needed
    assert needed <= runtimes | {"libasan", "libtsan", "libubsan"}
