"""Each program runs in a process of its own, since installing changes `sys.modules`."""

import subprocess
import sys
import textwrap

import pytest

import surefoot


def run(program, *arguments, **options):
    command = [sys.executable, "-c", textwrap.dedent(program), *map(str, arguments)]
    finished = subprocess.run(command, capture_output=True, text=True, **options)
    assert finished.returncode == 0, finished.stderr


@pytest.fixture
def real_package(tmp_path):
    """A folder in which `import llama_cpp` finds another package."""
    (tmp_path / "llama_cpp").mkdir()
    for name in ("__init__", "llama", "llava_cpp"):
        (tmp_path / "llama_cpp" / f"{name}.py").write_text("is_real = True")
    return tmp_path


def test_the_package_has_a_file_and_its_internals():
    run("""
        import os, surefoot
        surefoot.install_as_llama_cpp()
        import llama_cpp
        from llama_cpp._internals import LlamaModel
        assert os.path.isfile(llama_cpp.__file__)
        assert [os.path.dirname(llama_cpp.__file__)] == llama_cpp.__path__
    """)


def test_a_program_runs_unchanged(tiny_path, real_package):
    program = """
        import importlib.util, pickle, sys
        import surefoot

        heavy = {"diskcache", "gguf", "huggingface_hub", "llguidance", "rich", "transformers"}
        assert not heavy & sys.modules.keys()
        surefoot.install_as_llama_cpp()
        assert not heavy & sys.modules.keys()

        import llama_cpp.llama_chat_format
        from llama_cpp import *
        from llama_cpp.llama import LlamaGrammar, LogitsProcessorList
        from llama_cpp.llama_cache import LlamaRAMCache
        from llama_cpp.llama_speculative import LlamaPromptLookupDecoding
        from llama_cpp.llama_types import ChatCompletionRequestMessage

        package = sys.modules["llama_cpp"]
        surefoot.install_as_llama_cpp()
        assert sys.modules["llama_cpp"] is package
        assert package.__version__ == "0.3.38" != surefoot.__version__
        assert package.llama_chat_format is surefoot.llama_chat_format
        assert Llama is surefoot.Llama is package.llama.Llama
        assert LLAMA_POOLING_TYPE_MEAN == package.llama_cpp.LLAMA_POOLING_TYPE_MEAN == 1
        assert importlib.util.find_spec("llama_cpp")
        assert importlib.util.find_spec("llama_cpp.llama_grammar")
        assert not importlib.util.find_spec("llama_cpp.llava_cpp")
        try:
            package.llama_model_quantize
        except AttributeError as error:
            assert "docs/migrating.md" in str(error)
        else:
            raise AssertionError

        llm = pickle.loads(pickle.dumps(Llama(sys.argv[1], n_gpu_layers=0)))
        reply = llm("Hi", grammar=LlamaGrammar.from_string('root ::= "yes"'))
        assert reply["choices"][0]["text"] == "yes"
    """
    run(program, tiny_path, cwd=real_package)


def test_the_real_package_is_never_half_replaced(real_package):
    program = """
        import sys, llama_cpp, surefoot

        try:
            surefoot.install_as_llama_cpp()
        except surefoot.errors.StateError as error:
            assert llama_cpp.__file__ in str(error)
        else:
            raise AssertionError
        import llama_cpp.llama
        assert llama_cpp.is_real and llama_cpp.llama.is_real
    """
    run(program, cwd=real_package)


@pytest.mark.parametrize("module", [surefoot, surefoot.llama_cpp])
def test_missing_names_are_explained(module):
    for name in ("llama_sampler_init", "LLAMA_FTYPE_ALL_F32"):
        with pytest.raises(AttributeError, match=f"{name}.*low-level"):
            getattr(module, name)
    with pytest.raises(AttributeError, match=r"'Lama'$"):
        _ = module.Lama
