"""Streams replies to one client and to eight, from `surefoot serve` and from `llama_cpp.server`.

Exits with 1 unless eight clients get twice one client's tokens a second in all, and 70% of what
the engine alone decodes in batches of eight.
"""

import argparse
import http.client
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

from models import model_file
from report import print_table
from surefoot import Llama
from surefoot.native.context import Output
from surefoot.native.system import system_info

DEFAULT_CASES = ["135m:Q8_0", "1b:Q4_K_M"]
CLIENTS = 8
LEAST_GAIN, LEAST_SHARE = 2.0, 0.7
CONTEXT = 1024
PROMPT_TOKENS = 4  # About as many as each client's.


def engine_rate(llm: Llama, tokens: int) -> float:
    """Of decoding alone: no prompt, sampling or text."""
    context = llm.core_model.runner.scheduler.context
    sequences = [context.create_sequence() for _ in range(CLIENTS)]
    for position in range(PROMPT_TOKENS + tokens):
        if position == PROMPT_TOKENS:
            started = time.perf_counter()
        context.decode([(each, 100 + position, position, Output.LOGITS) for each in sequences])
    seconds = time.perf_counter() - started
    for sequence in sequences:
        context.free_sequence(sequence)
    return CLIENTS * tokens / seconds


@contextmanager
def serving(python: str, package: str, model: Path, threads: int) -> Iterator[int]:
    """Gives the port. Both servers take the same flags, which suit llama-cpp-python best."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = f"""--n_ctx {CONTEXT} --n_gpu_layers 0 --n_threads {threads} --n_threads_batch {threads}
        --flash_attn true --logits_all false --interrupt_requests false --verbose false"""
    command = [python, "-m", f"{package}.server", "--model", model, *flags.split()]
    variables = os.environ | {"HOST": "127.0.0.1", "PORT": str(port)}
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, env=variables, stdout=log, stderr=log)
        try:
            while not is_listening(port):
                if process.poll() is not None:
                    log.seek(0)
                    sys.exit(f"{package}.server did not start:\n{log.read()}")
                time.sleep(0.1)
            yield port
        finally:
            process.terminate()
            process.wait()


def is_listening(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def stream_reply(port: int, body: dict[str, object]) -> None:
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        headers = {"Content-Type": "application/json"}
        connection.request("POST", "/v1/completions", json.dumps(body), headers)
        text = connection.getresponse().read().decode()
    if '"finish_reason":"length"' not in text.replace(" ", ""):
        sys.exit(f"A reply ended early: {text[-500:]}")


def served_rate(port: int, clients: int, body: dict[str, object], tokens: int) -> float:
    """From the first request's start to the last reply's end."""
    bodies = [
        body | {"prompt": f"{client}. Once upon", "seed": client, "max_tokens": tokens}
        for client in range(clients)
    ]
    started = time.perf_counter()
    with ThreadPoolExecutor(clients) as threads:
        list(threads.map(stream_reply, [port] * clients, bodies))
    return clients * tokens / (time.perf_counter() - started)


def run_case(case: str, options: argparse.Namespace) -> tuple[list[str], bool]:
    """The best of each rate, since a noisy neighbour only ever slows a run."""
    name, quantization = case.split(":")
    path = model_file(name, quantization, options.models, options.llama_quantize)
    with (
        Llama(path, device="cpu", n_ctx=CONTEXT, n_threads=options.threads) as llm,
        serving(sys.executable, "surefoot", path, options.threads) as our_port,
        serving(options.peer_python, "llama_cpp", path, options.threads) as peer_port,
    ):
        endless = dict.fromkeys(llm.core_model.tokenizer.end_tokens, -100)
        body = {"stream": True, "logit_bias": endless, "repeat_penalty": 1.0}
        loads = [(port, clients) for port in (our_port, peer_port) for clients in (1, CLIENTS)]
        for port in (our_port, peer_port):
            served_rate(port, 1, body, tokens=4)
        runs = []
        for run in range(options.runs):
            print(f"{case}: run {run + 1} of {options.runs}", file=sys.stderr)
            served = [served_rate(*load, body, options.tokens) for load in loads]
            runs.append([*served, engine_rate(llm, options.tokens)])
    one, many, peer_one, peer_many, engine = map(max, zip(*runs, strict=True))
    cells = [case, f"{one:.1f} / {peer_one:.1f}", f"{many:.1f} / {peer_many:.1f}"]
    cells += [f"{many / one:.2f}x / {peer_many / peer_one:.2f}x", f"{engine:.1f}"]
    holds = many >= LEAST_GAIN * one and many >= LEAST_SHARE * engine
    return [*cells, f"{many / engine:.0%}"], holds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=DEFAULT_CASES, help="MODEL:FORMAT")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--tokens", type=int, default=96, help="of each reply")
    parser.add_argument("--threads", type=int, default=system_info().usable_cores)
    parser.add_argument("--models", type=Path, default=Path("build/benchmark-models"))
    for flag in ("peer-python", "llama-quantize"):
        default = os.environ.get("SUREFOOT_" + flag.upper().replace("-", "_"))
        parser.add_argument(f"--{flag}", default=default, required=default is None)
    options = parser.parse_args()

    results = [run_case(case, options) for case in options.cases]
    print(
        f"Tokens/s in all, Surefoot / llama_cpp.server, {options.threads} threads, "
        f"best of {options.runs}\n"
    )
    print_table(
        ["Case", "1 client", f"{CLIENTS} clients", "Gain", "Engine alone", "Share of it"],
        [cells for cells, _ in results],
    )
    return 0 if all(holds for _, holds in results) else 1


if __name__ == "__main__":
    sys.exit(main())
