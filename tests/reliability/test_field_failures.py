"""Five failures that users of other engines reported, each replayed on the reporter's machine.

Each runs the reporter's kind of program in a process of its own, on a tiny model of their
architecture and a simulated card and driver. Of Windows, these have only the environment:
tests/wheels and tests/loader run the DLL under Wine. tests/gpu has each fault by itself, with its
message's advice.
"""

import json
import re
import shutil
import textwrap
from dataclasses import replace

import numpy as np
import pytest

from support.fake_drivers import LINKER, WSL, fake_driver, redirector
from support.plain_gguf import write_plain
from support.replies import VISIBLE
from support.sim_gpu import driver_path, run_python
from support.tiny_gguf import SMALL, Shape, Tensor, TinyModel
from surefoot import Llama
from surefoot.native import library

REQUEST = {"max_tokens": 6, "temperature": 0, "logit_bias": VISIBLE}
# K formats need this width.
WIDE = Shape(layers=1, heads=2, kv_heads=1, head_size=128)

_PRELUDE = """
import ctypes, json, os, warnings
import surefoot
from support.replies import VISIBLE, text_of

surefoot.install_as_llama_cpp()
from llama_cpp import Llama

REQUEST = {"max_tokens": 6, "temperature": 0, "logit_bias": VISIBLE}
driver, caught = os.environ["SUREFOOT_CUDA_DRIVER"], []
warnings.simplefilter("always")
warnings.showwarning = lambda message, *_: caught.append(str(message))

def simulate(action, flags):
    function = getattr(ctypes.CDLL(driver), f"sim_gpu_{action}")
    function.restype = ctypes.c_char_p
    assert not function(flags.encode())

def report(reply):
    text, devices = text_of(reply), [each.device for each in llm.placement]
    tokens = list(llm.eval_tokens)
    print(json.dumps(dict(text=text, devices=devices, warnings=caught, tokens=tokens)))
    caught.clear()
    return text
"""


def reports(program, model, machine, **variables):
    """What the program passes to `report`."""
    source = f"{_PRELUDE}model = {str(model)!r}\n{textwrap.dedent(program)}"
    run = run_python(source, f"--fast {machine}", env=variables)
    if re.search(r"built without CUDA|error 209|needs CUDA 13", run.stdout):
        pytest.skip("These cards and drivers need an engine built for them with CUDA 12")
    assert run.returncode == 0, run.stderr
    assert run.stats["violations"] == run.stats["peer_copies"] == 0
    return [json.loads(line) for line in run.stdout.splitlines()]


def column(reports, name):
    return [each[name] for each in reports]


def only_warning(reports, index):
    assert [len(each) for each in column(reports, "warnings")] == [
        int(at == index) for at in range(len(reports))
    ]
    return reports[index]["warnings"][0]


def assert_right_replies(reports, model):
    """Each token is the CPU's choice, or nearly ties with it, since devices round differently."""
    count = REQUEST["max_tokens"] - 1  # The last token is never evaluated.
    with Llama(model, device="cpu", logits_all=True) as llm:
        for report in reports:
            reply = report["tokens"][-count:]
            assert re.fullmatch(re.escape(llm.detokenize(reply).decode()) + "..?", report["text"])
            llm.reset()
            llm.eval(report["tokens"][:-1])
            for token, logits in zip(reply, llm.scores[: llm.n_tokens][-count:], strict=True):
                assert np.delete(logits, list(VISIBLE)).max() - logits[token] < 0.1 * logits.std()


def written_as(architecture, model, path):
    model.metadata = {
        re.sub(r"^llama\.", f"{architecture}.", key): value for key, value in model.metadata.items()
    } | {"general.architecture": architecture}
    return write_plain(model, path)


def test_error_102_after_a_few_turns_under_wsl2(tmp_path, tiny_path):
    """llama-cpp-python 904: driver 535, and the process died in mid-conversation."""
    program = """
        del os.environ["SUREFOOT_CUDA_DRIVER"]
        driver = "/usr/lib/wsl/lib/libcuda.so.1"
        llm, messages = Llama(model_path=model, n_gpu_layers=-1), []
        for turn in range(4):
            messages.append({"role": "user", "content": f"Turn {turn}"})
            stream = llm.create_chat_completion(messages, stream=True, **REQUEST)
            start = [next(stream) for _ in range(3)]
            simulate("set_faults", "--fail any:1:102" if turn == 2 else "")
            messages.append({"role": "assistant", "content": report([*start, *stream])})
    """
    # The Linux driver that many install inside WSL2 finds no GPU.
    fake_driver(tmp_path / LINKER / "libcuda.so.1")
    (tmp_path / WSL).mkdir(parents=True)
    (tmp_path / WSL / "libcuda.so.1").symlink_to(driver_path("--fast"))
    variables = {"LD_PRELOAD": str(redirector(tmp_path / "redirect.so")), "ROOT": str(tmp_path)}
    found = reports(program, tiny_path, "--cc 7.5 --driver 12.2", **variables)
    assert_right_replies(found, tiny_path)
    assert column(found, "devices") == [["cuda:0"], ["cuda:0"], ["cpu"], ["cuda:0"]]
    assert "error 102 " in only_warning(found, 2)


def test_an_unknown_error_between_three_rtx_4090s(tmp_path):
    """Jan 2707: the model had answered, and a later request died in a copy between cards."""
    model = write_plain(TinyModel("F32", replace(SMALL, layers=3)), tmp_path / "llama.gguf")
    program = """
        llm = Llama(model_path=model, n_gpu_layers=100)
        report(llm("One", **REQUEST))
        llm = Llama(model_path=model, n_gpu_layers=100, tensor_split=[1, 1, 1])
        report(llm("One", **REQUEST))
        simulate("set_faults", "--fail copy:5:999")
        report(llm("Two", **REQUEST))
        report(llm("Three", **REQUEST))
    """
    found = reports(program, model, "--gpus 3 --cc 8.9 --vram-mb 24564 --driver 12.9 --no-peer")
    assert_right_replies(found, model)
    cards = ["cuda:0", "cuda:1", "cuda:2"]
    assert column(found, "devices") == [["cuda:0"], cards, ["cpu"], cards]
    assert re.search(r"cuda:\d.*error 999 ", only_warning(found, 2))


def test_a_launch_failure_on_a_v100(tmp_path):
    """Ollama 5571: a quantized mixture of experts met a kernel that was never built for sm_70.

    Theirs was DeepSeek's. Mixtral's layout stands in, since Surefoot does not run that.
    """
    model, rng = TinyModel("Q5_K", WIDE), np.random.default_rng(0)
    model.metadata |= {"llama.expert_count": 2, "llama.expert_used_count": 2}
    model.tensors["blk.0.ffn_gate_inp.weight"] = Tensor.random(rng, 2, WIDE.width, "F32", 0.1)
    for part in ("gate", "up", "down"):
        data = model.tensors.pop(f"blk.0.ffn_{part}.weight").data
        model.tensors[f"blk.0.ffn_{part}_exps.weight"] = Tensor(
            "Q5_K", np.stack([data, data[::-1]])
        )
    path, prompts = write_plain(model, tmp_path / "experts.gguf"), ["Hi", "A long prompt. " * 3]
    program = f"""
        llm = Llama(model_path=model, n_gpu_layers=-1)
        for prompt in {prompts}:
            report(llm(prompt, **REQUEST))
        simulate("set_faults", "--fail launch:3:719")
        for prompt in {prompts}:
            report(llm(prompt, **REQUEST))
    """
    found = reports(program, path, "--cc 7.0 --vram-mb 32768 --driver 12.2")
    assert_right_replies(found, path)
    assert column(found, "devices") == [["cuda:0"], ["cuda:0"], ["cpu"], ["cpu"]]
    assert "error 719 " in only_warning(found, 2)


def test_qwen2_whose_attention_scores_overflow_fp16(tmp_path):
    """llama.cpp 7805: they became NaN on the GPU, and the reply was GGGG."""
    model, rng = TinyModel("F32", SMALL), np.random.default_rng(0)
    for layer in range(SMALL.layers):
        # As in Qwen2, biases make the queries and keys huge. These two turn slowest under RoPE.
        for part, heads in {"q": SMALL.heads, "k": SMALL.kv_heads, "v": SMALL.kv_heads}.items():
            bias = rng.normal(0, 0.3, (heads, SMALL.head_size))
            bias[:, -1] = 0 if part == "v" else 600
            model.tensors[f"blk.{layer}.attn_{part}.bias"] = Tensor.of(bias.ravel())
    assert 600**2 / SMALL.head_size**0.5 > float(np.finfo(np.float16).max)
    path, prompts = written_as("qwen2", model, tmp_path / "qwen2.gguf"), ["Hi", "Who are you? " * 4]
    program = f"""
        llm = Llama(model_path=model, n_gpu_layers=99)
        for prompt in {prompts}:
            report(llm(prompt, **REQUEST))
    """
    found = reports(program, path, "--cc 8.6 --driver 12.9")
    assert_right_replies(found, path)
    assert column(found, "devices") == [["cuda:0"], ["cuda:0"]]
    assert column(found, "warnings") == [[], []]


def test_a_gtx_1060_with_no_toolkit_and_an_old_driver(tmp_path):
    """llama-cpp-python 1280: the library did not load for want of CUDA's. Once it did, Gemma ran
    on the CPU while the log said that all its layers were on the GPU."""
    model = TinyModel("Q4_K", replace(WIDE, tied_output=True))
    path = written_as("gemma", model, tmp_path / "gemma-2b-it.Q4_K_M.gguf")
    (folder := tmp_path / "My Projects" / "venv").mkdir(parents=True)
    engine = shutil.copy(library.find_library(), folder)
    toolkit = r"C:\Program Files\NVIDIA GPU Computing Toolkit\CUDA\v12.4"
    program = f"""
        os.environ.update(CUDA_PATH={toolkit!r}, PATH={f"C:/Windows:{toolkit}/bin"!r})
        for version in ("11.7", "12.4"):
            simulate("reset", "--stats --fast --cc 6.1 --vram-mb 6144 --driver " + version)
            with Llama(model_path=model, n_gpu_layers=50) as llm:
                report(llm("Hi", **REQUEST))
        assert not any(name in open("/proc/self/maps").read() for name in ("cudart", "cublas"))
    """
    found = reports(program, path, "--cc 6.1", SUREFOOT_LIB_PATH=engine)
    assert_right_replies(found, path)
    assert column(found, "devices") == [["cpu"], ["cuda:0"]]
    assert "too old: it supports CUDA 11.7" in only_warning(found, 0)
