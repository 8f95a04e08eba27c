"""Split files, adapters, overrides and RoPE, from the command line."""

import json

import pytest
from cli_models import GREEDY, as_printed, continuation
from cli_process import surefoot

from support.commands import run_command
from support.doctor import doctor, only_finding
from support.split_gguf import write_parts
from support.tiny_adapter import TinyAdapter
from support.tiny_gguf import SMALL, TinyModel
from support.troubleshooting import assert_documented
from surefoot import Llama
from surefoot.cli import option_flags
from surefoot.cli.parser import UsageError, parse_arguments
from surefoot.model.options.load import LoadOptions

MODEL = TinyModel("F32", SMALL)


@pytest.mark.parametrize("command", ["run", "bench", "doctor", "serve", "batch in out"])
@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--lora a --lora-scale 0", {"lora_path": "a", "lora_scale": 0}),
        ("-ctk Q8_0 -ctv f16 --swa-full", {"type_k": 8, "type_v": 1, "swa_full": True}),
        (
            "--type_k 8 --n_gpu_layers 2 --no-mmap",
            {"type_k": 8, "n_gpu_layers": 2, "use_mmap": False},
        ),
        ("-ts 3,1 -sm none -t 2", {"tensor_split": [3, 1], "split_mode": 0, "n_threads": 2}),
        ("--use_mmap False --swa_full True", {"use_mmap": False, "swa_full": True}),
        ("--tensor_split 3 1", {"tensor_split": [3, 1]}),
        ("--cpu-moe", {"n_cpu_moe": -1}),
        ("-ncmoe 3", {"n_cpu_moe": 3}),
        ("--rope-scaling yarn --rope-scale 4", {"rope_scaling_type": 2, "rope_freq_scale": 0.25}),
        ("--rope-scaling none --rope-freq-base 9", {"rope_scaling_type": 0, "rope_freq_base": 9}),
        ("--yarn-orig-ctx 8 --yarn-ext-factor 0", {"yarn_orig_ctx": 8, "yarn_ext_factor": 0}),
        (
            "--override-kv a=int:1 --override-kv b=bool:false --override-kv c=str:x=int:1",
            {"kv_overrides": {"a": 1, "b": False, "c": "x=int:1"}},
        ),
        (
            "--override-kv a=bool:yes --override-kv b=bool:OFF --override-kv c=bool:1",
            {"kv_overrides": {"a": True, "b": False, "c": True}},
        ),
    ],
)
def test_flags_become_keywords(command, flags, options):
    arguments = parse_arguments([*command.split(), "model", *flags.split()])
    assert option_flags.load_options(arguments) == LoadOptions(**options)
    name, *operands = command.split()
    assert parse_arguments([name, *flags.split(), *operands, "model"]) == arguments


def test_a_switch_takes_no_word_of_the_prompt():
    assert parse_arguments(["run", "model", "--swa-full", "no", "way"]).prompt == ["no", "way"]
    assert parse_arguments(["serve", "--use_mmap", "no", "--", "1"]).models == ["1"]


@pytest.mark.parametrize("flag", ["-s", "-c"])
def test_a_flag_of_another_command_is_not_taken_for_a_longer_one(flag):
    with pytest.raises(UsageError, match="does not take it"):
        parse_arguments(["bench", "model", flag, "1"])


@pytest.mark.parametrize(
    "flags",
    [
        "--override-kv a=1",
        "--override-kv a=bool:maybe",
        "--override-kv a=bool:",
        "--override-kv a=float:nan",
        "--override-kv a=int:1 --override-kv a=int:2",
        "--lora a --lora b",
        "--lora=",
        "-ctk q4_0",
        "--rope-scale 0",
        "-cmoe -ncmoe 1",
    ],
)
def test_a_bad_flag(flags):
    with pytest.raises(UsageError, match=flags.split()[0].rstrip("=")):
        parse_arguments(["run", "model", *flags.split()])


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--lora-scale=2", "no adapter to scale"),
        ("--yarn-orig-ctx=64", "also pass --rope-scaling yarn"),
        ("--rope-scaling=yarn", "stretches nothing"),
        ("--override-kv=a=int:1", "neither has nor uses"),
        ("--format=q4_0", "a GGUF file"),
        ("--file=other.gguf", "a GGUF file"),
        ("--revision=new", "a GGUF file"),
    ],
)
def test_a_flag_that_cannot_take_effect_is_refused(tiny_path, flag, cause):
    error = run_command("run", tiny_path, "Hello", flag).error
    assert error.startswith(flag.partition("=")[0])
    assert cause in error


def test_run_with_parts_an_adapter_and_an_override(tmp_path, tiny_path, llm):
    adapter = TinyAdapter(MODEL).write(tmp_path / "adapter.gguf")
    changed = Llama(tiny_path, lora_path=adapter, kv_overrides={"llama.rope.freq_base": 50})
    flags = ("--lora", adapter, "--override-kv", "llama.rope.freq_base=float:50", "--raw", *GREEDY)
    reply = surefoot("run", write_parts(MODEL, tmp_path, [0, 9])[1], "Hello", *flags).output
    assert reply == as_printed(continuation(changed, "Hello")) != continuation(llm, "Hello")


def test_inspect_adds_the_parts_up(tmp_path):
    parts = write_parts(MODEL, tmp_path, [0, 9])
    report = json.loads(surefoot("inspect", parts[0], "--json", "--tensors").output)
    assert (report["parts"], report["file_bytes"]) == (3, sum(p.stat().st_size for p in parts))
    assert [tensor["name"] for tensor in report["tensors"]] == list(MODEL.tensors)


def test_the_doctor_names_a_missing_part(tmp_path):
    parts = write_parts(MODEL, tmp_path, [0, 9])
    parts[2].unlink()
    message = only_finding(doctor(parts[0], "--device", "cpu"), "error", "model")
    assert parts[2].name in message
    assert_documented("part ... is missing", message)


def test_the_doctor_checks_the_adapter_and_the_overrides(tiny_path):
    report = doctor(tiny_path, "--device", "cpu", "--override-kv", "llama.context_length=int:256")
    assert report["model"]["plan"]["context_length"] == 256
    report = doctor(tiny_path, "--device", "cpu", "--lora", tiny_path)
    assert_documented("is not an adapter", only_finding(report, "error", "model"))
