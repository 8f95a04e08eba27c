"""Measure prompt and generation speed.

After a warm-up, each run times the first token of an uncached prompt, and then
the tokens that follow. The best run counts, since other work only slows one.

example:
  surefoot bench model.gguf --threads 4 --json
"""

import json
import random
import time
from argparse import ArgumentParser, Namespace
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

from surefoot.cli import console, model_source, option_flags, values
from surefoot.llama import Llama
from surefoot.model.configuring import context_settings
from surefoot.model.loading import source_of
from surefoot.model.options.load import REPLYING, LoadOptions
from surefoot.native import system
from surefoot.native.forecast import cache_bytes_per_token
from surefoot.native.placement import Placement, format_bytes
from surefoot.store.opening import open_source
from surefoot.store.summary import weight_bytes_per_token
from surefoot.util.version import VERSION

SUMMARY = "measure a model's speed"
OPERANDS = "MODEL"

# Enough to touch every weight, and to use both the prompt and the generation kernels.
_WARM_UP_PROMPT_TOKENS = 64
_WARM_UP_GENERATE_TOKENS = 4
_MOST_TOKENS = 2**24

_PROMPT_SPEED = "prompt_tokens_per_second"
_GENERATION_SPEED = "generation_tokens_per_second"


def add_arguments(parser: ArgumentParser) -> None:
    model_source.add_source_arguments(parser)
    option_flags.add_load_flags(parser, without=["n_ctx", "pooling_type", REPLYING])
    for short, name, default, purpose in [
        ("-p", "--prompt-tokens", 256, "the prompt's length"),
        ("-n", "--generate-tokens", 48, "how many tokens are timed after the first"),
        ("-r", "--runs", 6, "how many runs"),
    ]:
        parser.add_argument(
            short,
            name,
            type=values.whole_number(1, _MOST_TOKENS),
            default=default,
            metavar="N",
            help=f"{purpose} (default: %(default)s)",
        )
    parser.add_argument("--json", action="store_true", help="print JSON, with every run")


def execute(arguments: Namespace) -> None:
    length = arguments.prompt_tokens + arguments.generate_tokens
    options = option_flags.load_options(arguments, n_ctx=length, seed=0, speculate=False)
    with Llama(model_source.find_model(arguments), **vars(options)) as llm:
        runs = _measure(llm, arguments)
        placement = llm.placement
    weight_bytes, cache_bytes = _bytes_per_token(Path(llm.model_path), options, arguments)

    on_cpu = all(device.device == "cpu" for device in placement)
    driver = None if on_cpu else system.driver_info()
    best = {speed: max(run[speed] for run in runs) for speed in runs[0]}
    report = {
        "model": llm.model_path,
        "kernels": [device.kernels for device in placement],
        "placement": [str(device) for device in placement],
        "driver": driver and asdict(driver),
        "build": {"surefoot": VERSION, **asdict(system.build_info())},
        "threads": llm.n_threads,
        "prompt_tokens": arguments.prompt_tokens,
        "generate_tokens": arguments.generate_tokens,
        **best,
        "weight_bytes_per_token": weight_bytes,
        "weight_gb_per_second": weight_bytes * best[_GENERATION_SPEED] / 1e9,
        "cache_bytes_per_token": cache_bytes,
        "read_gb_per_second": (weight_bytes + cache_bytes) * best[_GENERATION_SPEED] / 1e9,
        # With the model closed, so that its memory and its threads are free.
        "memory_gb_per_second": _memory_bandwidth(placement, llm.n_threads),
        "runs": runs,
    }
    print(json.dumps(report, indent=2) if arguments.json else _as_text(report))


def _memory_bandwidth(placement: Placement, threads: int) -> float | None:
    """In GB/s. A model on several devices has no one limit."""
    from surefoot.cli.bandwidth import read_bandwidth

    if len(placement) > 1:
        return None
    if placement[0].device == "cpu":
        return read_bandwidth(threads) / 1e9
    return system.measure_gpu(int(placement[0].device.removeprefix("cuda:"))).memory_gb_per_second


def _bytes_per_token(path: Path, options: LoadOptions, arguments: Namespace) -> tuple[int, int]:
    """What generation reads of the weights, and of the cache."""
    counts = arguments.prompt_tokens, arguments.generate_tokens
    with open_source(source_of(path, options)) as (file, adapter):
        weights = sum(weight_bytes_per_token(each) for each in (file, adapter) if each)
        return weights, cache_bytes_per_token(file, context_settings(options), *counts)


def _measure(llm: Llama, arguments: Namespace) -> list[dict[str, float]]:
    prompt = random.Random(0).choices(range(llm.n_vocab()), k=arguments.prompt_tokens)
    count = arguments.generate_tokens
    _time_run(llm, prompt[:_WARM_UP_PROMPT_TOKENS], min(count, _WARM_UP_GENERATE_TOKENS))
    runs = []
    for number in range(1, arguments.runs + 1):
        runs.append(run := _time_run(llm, prompt, count))
        if not arguments.quiet:
            console.status(
                f"Run {number} of {arguments.runs}: prompt {run[_PROMPT_SPEED]:.1f} tokens/s, "
                f"generation {run[_GENERATION_SPEED]:.1f} tokens/s"
            )
    return runs


def _time_run(llm: Llama, prompt: list[int], count: int) -> dict[str, float]:
    llm.reset()  # Or the prompt would come from the cache.
    started = time.perf_counter()
    with closing(llm.generate(prompt)) as tokens:
        next(tokens)
        first = time.perf_counter()
        for _ in range(count):
            next(tokens)
        last = time.perf_counter()
    return {
        _PROMPT_SPEED: len(prompt) / (first - started),
        _GENERATION_SPEED: count / (last - first),
    }


def _as_text(report: dict[str, Any]) -> str:
    def speed(rate: str, tokens: str) -> str:
        return f"{report[rate]:.1f} tokens/s over {console.counted(report[tokens], 'token')}"

    read, memory = report["read_gb_per_second"], report["memory_gb_per_second"]
    share = f", {read / memory:.0%} of the {memory:.1f} GB/s measured for memory" if memory else ""
    weights, cache = (format_bytes(report[f"{of}_bytes_per_token"]) for of in ("weight", "cache"))
    return console.table(
        [
            ("Model", report["model"]),
            *(("Placement", device) for device in report["placement"]),
            *_gpu_software(report),
            ("Threads", str(report["threads"])),
            ("Prompt", speed(_PROMPT_SPEED, "prompt_tokens")),
            ("Generation", speed(_GENERATION_SPEED, "generate_tokens")),
            ("Each token reads", f"{weights} of weights and {cache} of cache"),
            ("Memory read", f"{read:.1f} GB/s{share}"),
        ]
    )


def _gpu_software(report: dict[str, Any]) -> list[tuple[str, str]]:
    if not report["driver"]:
        return []
    build = "Surefoot {surefoot}, with CUDA {cuda_version}: {cuda_architectures}"
    return [
        ("Driver", "{path}, for CUDA {cuda_version}".format_map(report["driver"])),
        ("Build", build.format_map(report["build"])),
    ]
