"""Makes `import llama_cpp` give Surefoot."""

import importlib
import importlib.machinery
import importlib.util
import sys

from surefoot.compat import llama_cpp_path, names
from surefoot.errors import StateError

_PACKAGE = "llama_cpp"
_ORIGIN = "surefoot"


def install_as_llama_cpp() -> None:
    """Registers llama-cpp-python's module names for this process, and changes nothing on disk.

    Call it before anything imports `llama_cpp`. Calling it again does nothing.
    """
    if (present := sys.modules.get(_PACKAGE)) is not None:
        if getattr(present.__spec__, "origin", None) == _ORIGIN:
            return
        raise StateError(
            f"llama_cpp is already imported, from {getattr(present, '__file__', present)}: call "
            "surefoot.install_as_llama_cpp() before it, and before any package that imports it"
        )
    surefoot = importlib.import_module("surefoot")
    modules = {name: importlib.import_module(f"surefoot.{name}") for name in names.MODULES}
    modules["_internals"] = importlib.import_module("surefoot.compat.internals")

    def explain(name: str) -> object:
        raise names.missing(_PACKAGE, name)

    # A module of its own, since version checks must find the version that we stand in for.
    package = importlib.util.module_from_spec(
        importlib.machinery.ModuleSpec(_PACKAGE, None, origin=_ORIGIN, is_package=True)
    )
    package.__path__.extend(llama_cpp_path.__path__)
    exported = {name: getattr(surefoot, name) for name in surefoot.__all__} | modules
    vars(package).update(exported, __version__=names.LLAMA_CPP_PYTHON_VERSION, __getattr__=explain)
    package.__file__ = llama_cpp_path.__file__
    sys.modules.update({f"{_PACKAGE}.{name}": module for name, module in modules.items()})
    sys.modules[_PACKAGE] = package
