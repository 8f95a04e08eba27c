"""Streams replies to one client and to eight, from `surefoot serve` and from `llama_cpp.server`.

Exits with 1 unless eight clients get twice one client's tokens a second in all, and 70% of what
the engine alone decodes in batches of eight.
"""

import argparse
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from flags import require, shared_parser
from loading import Setup, shared_options
from models import model_file
from openai_requests import Request, check_length, completion
from report import print_table
from servers import post, serving
from surefoot import Llama
from surefoot.native.context import Output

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


def stream_reply(port: int, request: Request) -> None:
    check_length(request, post(port, *request))


def served_rate(port: int, clients: int, tokens: int) -> float:
    """From the first request's start to the last reply's end."""
    requests = [
        completion(f"{client}. Once upon", tokens, seed=client, stream=True)
        for client in range(clients)
    ]
    started = time.perf_counter()
    with ThreadPoolExecutor(clients) as threads:
        list(threads.map(stream_reply, [port] * clients, requests))
    return clients * tokens / (time.perf_counter() - started)


def run_case(case: str, options: argparse.Namespace) -> tuple[list[str], bool]:
    """The best of each rate, since a noisy neighbour only ever slows a run."""
    name, quantization = case.split(":")
    path = model_file(name, quantization, options.models, options.llama_quantize)
    keywords = shared_options(options.threads) | {"n_ctx": CONTEXT}
    ours = Setup("surefoot", str(path), keywords)
    with (
        ours.load() as llm,
        serving(sys.executable, ours.package, path, ours.plain_options()) as our_port,
        serving(options.peer_python, "llama_cpp", path, keywords) as peer_port,
    ):
        loads = [(port, clients) for port in (our_port, peer_port) for clients in (1, CLIENTS)]
        for port in (our_port, peer_port):
            served_rate(port, 1, tokens=4)
        runs = []
        for run in range(options.runs):
            print(f"{case}: run {run + 1} of {options.runs}", file=sys.stderr)
            served = [served_rate(*load, options.tokens) for load in loads]
            runs.append([*served, engine_rate(llm, options.tokens)])
    one, many, peer_one, peer_many, engine = map(max, zip(*runs, strict=True))
    cells = [case, f"{one:.1f} / {peer_one:.1f}", f"{many:.1f} / {peer_many:.1f}"]
    cells += [f"{many / one:.2f}x / {peer_many / peer_one:.2f}x", f"{engine:.1f}"]
    holds = many >= LEAST_GAIN * one and many >= LEAST_SHARE * engine
    return [*cells, f"{many / engine:.0%}"], holds


def main() -> int:
    parser = shared_parser(__doc__, runs=3)
    parser.add_argument("cases", nargs="*", default=DEFAULT_CASES, help="MODEL:FORMAT")
    parser.add_argument("--tokens", type=int, default=96, help="of each reply")
    options = parser.parse_args()
    require(parser, options, "llama-quantize", "peer-python")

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
