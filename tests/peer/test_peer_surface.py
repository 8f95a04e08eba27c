"""llama-cpp-python's modules, names, signatures and attributes exist here too."""

import importlib
import inspect
import re

import pytest

from support.peer import in_peer
from surefoot import Llama
from surefoot.compat.names import LLAMA_CPP_PYTHON_VERSION, MODULES

pytestmark = pytest.mark.full

# docs/migrating.md accounts for each of these.
MODULES_NOT_OFFERED = {"llama_cpp_ext", "llava_cpp", "mtmd_cpp", "server"}
NAMES_NOT_OFFERED = {
    "llama_grammar": r"BuiltinRule|SchemaConverter|(?!JSON_|LIST_GBNF)[A-Z_]+",
    "llama_chat_format": (
        r"[A-Z0-9_]+|format.*|guess_.*|.*(function_calling|chat_handler)"
        r"|LlamaChatCompletionHandler(Registry|NotFoundException)"
    ),
}
# Helpers for their template environment, which are public only by their spelling.
MEMBERS_NOT_OFFERED = {"IgnoreGenerationTags", "strftime_now", "tojson"}
MEMBERS_NOT_OFFERED |= {"split_text_on_image_urls"}  # They no longer use it themselves.


def surface(Llama, modules):
    import ast
    import importlib
    import inspect
    import pkgutil

    from typing_extensions import is_typeddict

    def parameters(function):
        found = inspect.signature(function).parameters.values()
        return [
            (each.name, each.kind.name, each.default is each.empty)
            for each in found
            if not each.kind.name.startswith("VAR_")
        ]

    def describe(value):
        if is_typeddict(value):
            return "keys", (set(value.__annotations__), set(value.__required_keys__))
        if inspect.isclass(value) and value.__module__.startswith("llama_cpp"):
            names = [
                name for name in vars(value) if name in ("__init__", "__call__") or name[0] != "_"
            ]
            members = {name: getattr(value, name) for name in names}
            return "class", {
                name: parameters(member) if inspect.isroutine(member) else None
                for name, member in members.items()
            }
        return ("function", parameters(value)) if inspect.isfunction(value) else ("value", None)

    def defined(module):
        for node in ast.parse(inspect.getsource(module)).body:
            if isinstance(node, (ast.ClassDef, ast.FunctionDef)):
                yield node.name
            elif isinstance(node, ast.Assign):
                yield from (target.id for target in node.targets if isinstance(target, ast.Name))

    package = importlib.import_module("llama_cpp")
    found = {}
    for module in (importlib.import_module(f"llama_cpp.{name}") for name in modules):
        names = [name for name in defined(module) if not name.startswith("_")]
        found[module.__name__.split(".")[1]] = {n: describe(getattr(module, n)) for n in names}
    top = {
        name
        for name, value in vars(package).items()
        if any(name in names for names in found.values()) and not inspect.ismodule(value)
    }
    low_level = {
        name: value if isinstance(value, int) else None
        for name, value in vars(package.llama_cpp).items()
    }
    listed = {each.name for each in pkgutil.iter_modules(package.__path__) if each.name[0] != "_"}
    return package.__version__, listed, found, top, low_level


def attributes(Llama, path):
    return {name for name in dir(Llama(path, n_gpu_layers=0, verbose=False)) if name[0] != "_"}


def low_level_results(Llama, path):
    import ctypes
    import importlib

    c = importlib.import_module(Llama.__module__.split(".")[0])
    llm = Llama(path, vocab_only=True, verbose=False)
    vocab, buffer = c.llama_model_get_vocab(llm.model), ctypes.create_string_buffer(8)
    results = [c.llama_vocab_bos(vocab), c.llama_vocab_eos(vocab)]
    for token in range(c.llama_vocab_n_tokens(vocab)):
        size = c.llama_token_to_piece(vocab, token, buffer, 8, token % 3, token % 2 == 0)
        results.append((size, buffer[: max(size, 0)], c.llama_vocab_get_attr(vocab, token)))
    for room in (2, 20):
        tokens = (c.llama_token * room)()
        count = c.llama_tokenize(vocab, b"One, two<|im_end|> and", 18, tokens, room, True, True)
        results.append((count, tokens[: max(count, 0)]))
    return results


@pytest.fixture(scope="module")
def peer():
    keys = ("version", "modules", "names", "top", "low level")
    high_level = [name for name in MODULES if name != "llama_cpp"]
    return dict(zip(keys, in_peer(surface, high_level), strict=True))


def signature_faults(function, theirs):
    """Every call that suits their signature must suit ours, with the same meaning."""
    ours = list(inspect.signature(function).parameters.values())
    if any(each.kind == each.VAR_KEYWORD for each in ours) and len(ours) <= 3:
        return []  # It takes anything.
    by_name = {each.name: each for each in ours}
    faults = []
    for index, (name, kind, is_required) in enumerate(theirs):
        if name in ("self", "cls") or kind == "POSITIONAL_ONLY":
            continue
        if name not in by_name:
            faults.append(f"no {name}")
        elif kind != "KEYWORD_ONLY" and ours[index : index + 1] != [by_name[name]]:
            faults.append(f"{name} is out of place")
        elif not is_required and by_name[name].default is inspect.Parameter.empty:
            faults.append(f"{name} is required")
    return faults


def faults_of(ours, kind, theirs):
    if kind == "keys":
        keys, required = theirs
        if not (keys <= set(ours.__annotations__) and required == ours.__required_keys__):
            yield "other keys"
    elif kind == "function":
        yield from signature_faults(ours, theirs)
    elif kind == "class":
        for name, parameters in theirs.items():
            if name in MEMBERS_NOT_OFFERED:
                continue
            if not hasattr(ours, name):
                yield f"no {name}"
            elif parameters:
                yield from (
                    f"{name}: {f}" for f in signature_faults(getattr(ours, name), parameters)
                )


def test_modules(peer):
    assert peer["version"] == LLAMA_CPP_PYTHON_VERSION
    assert peer["modules"] == {*MODULES, *MODULES_NOT_OFFERED}


@pytest.mark.parametrize("module", [name for name in MODULES if name != "llama_cpp"])
def test_names_and_signatures(peer, module):
    ours, faults = importlib.import_module(f"surefoot.{module}"), {}
    for name, description in peer["names"][module].items():
        if not re.fullmatch(NAMES_NOT_OFFERED.get(module, ""), name):
            is_there = hasattr(ours, name)
            faults[name] = (
                list(faults_of(getattr(ours, name), *description)) if is_there else ["none"]
            )
    assert faults
    assert not (found := {name: each for name, each in faults.items() if each}), str(found)


def test_top_level_names(peer):
    assert len(peer["top"]) > 70
    assert peer["top"] <= set(importlib.import_module("surefoot").__all__)


def test_our_low_level_names_are_theirs(peer):
    module = importlib.import_module("surefoot.llama_cpp")
    for name in module.__all__:
        value = getattr(module, name)
        assert peer["low level"][name] == (value if isinstance(value, int) else None), name


def test_attributes(smollm_f16):
    assert in_peer(attributes, str(smollm_f16)) <= attributes(Llama, str(smollm_f16))


def test_low_level_results(smollm_f16):
    assert low_level_results(Llama, str(smollm_f16)) == in_peer(low_level_results, str(smollm_f16))
