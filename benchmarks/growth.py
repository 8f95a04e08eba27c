"""How time and memory grow when a prompt, a batch or a vocabulary is ten times as large.

usage: growth.py [PART OF A CASE'S NAME]

The models are tiny, so that all but the matrices shows. Each case runs in a process of its own.
Times are of the CPU. A ratio near 10 is linear, and one near 100 quadratic, as attention is.
"""

import asyncio
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.decoding import random_tokens
from support.large_vocabulary import use_every_token, write_with_words
from support.replies import VISIBLE
from surefoot import AsyncLlama, Llama
from surefoot.chat.parsing.parser import ReplyParser
from surefoot.chat.parsing.phrases import ENVELOPE
from surefoot.chat.parsing.syntaxes.base import Expected
from surefoot.chat.parsing.syntaxes.calls import CallLayout
from surefoot.chat.parsing.syntaxes.described import Described
from surefoot.chat.tools.choice import choose_tools

SHORT = {"max_tokens": 8, "logit_bias": VISIBLE}
USUAL_VOCABULARY = 25_000


def load(path: Path) -> Llama:
    return Llama(path, device="cpu", n_threads=1, embedding=True, speculate=False)


def prompts(count: int) -> list[list[int]]:
    return [random_tokens(8, seed) for seed in range(count)]


def gather(llm: Llama, count: int) -> None:
    async def main() -> None:
        model = AsyncLlama(llm)
        await asyncio.gather(*(model(prompt, **SHORT) for prompt in prompts(count)))

    asyncio.run(main())


def on_threads(llm: Llama, count: int) -> None:
    with ThreadPoolExecutor(count) as pool:
        list(pool.map(lambda prompt: llm(prompt, **SHORT | {"max_tokens": 64}), prompts(count)))


def parse(pieces: list[str]) -> None:
    tools = choose_tools([{"name": "f"}], "auto", None, None, parallel=True)
    hermes = Described(CallLayout(("<tool_call>", ENVELOPE, "</tool_call>")))
    parser = ReplyParser(hermes, Expected(tools))
    for piece in pieces:
        parser.feed(piece)
    parser.finish()


def chat_prompt(llm: Llama, count: int) -> None:
    messages = [{"role": "user", "content": "Some words. " * 20}] * count
    llm.core_model.prompter.plan(messages, chat_format=llm.chat_format)


def with_vocabulary(llm: Llama, _: int) -> None:
    use_every_token(Path(llm.model_path))


# The usual size, and the work.
CASES: dict[str, tuple[int, Callable[[Llama, int], object]]] = {
    "Prompt tokens": (2000, lambda llm, n: llm(random_tokens(n), **SHORT)),
    "Reply tokens": (500, lambda llm, n: llm([1], max_tokens=n, logit_bias=VISIBLE)),
    "Words to tokenize": (50_000, lambda llm, n: llm.tokenize("word " * n)),
    "Messages in a prompt": (500, chat_prompt),
    "Prompts in a batch": (300, lambda llm, n: llm.batch(prompts(n), **SHORT)),
    "Concurrent asyncio calls": (300, gather),
    "Concurrent threads": (64, on_threads),
    "Texts to embed": (500, lambda llm, n: llm.embed([f"Text {i}" for i in range(n)])),
    "Vocabulary: load, grammar, logprobs": (USUAL_VOCABULARY, with_vocabulary),
    "Parsed tokens: words": (10_000, lambda _, n: parse(["word "] * n)),
    "Parsed tokens: line breaks": (5000, lambda _, n: parse(["\n"] * n)),
    "Parsed calls that never close": (
        100,
        lambda _, n: parse(['<tool_call>{"name": "f", "arguments": {'] * n),
    ),
}


def measure(name: str, size: int, path: Path) -> tuple[float, float]:
    """Seconds, and the megabytes by which the process's peak rose."""

    def peak() -> float:
        unit = 1 if sys.platform == "darwin" else 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6

    with load(path) as llm:
        before = peak()
        CASES[name][1](llm, 2)  # Imports.
        started = time.process_time()
        CASES[name][1](llm, size)
        return time.process_time() - started, peak() - before


def main(wanted: str) -> None:
    def in_child(function: Callable[..., object], *arguments: object):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(function, *arguments).result()

    print("| What | Usual | Seconds | At ten times | Ratio | MB | At ten times |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name, (usual, work) in CASES.items():
            if wanted not in name:
                continue
            results = []
            for size in (usual, 10 * usual):
                added = size if work is with_vocabulary else 0
                if not (path := Path(folder) / f"{added}.gguf").exists():
                    in_child(write_with_words, path, added)  # A child inherits its parent's peak.
                results.append(in_child(measure, name, size, path))
            (short, few), (long, many) = results
            times = f"{short:.3f} | {long:.2f} | {long / short:.1f}"
            print(f"| {name} | {usual:,} | {times} | {few:.0f} | {many:.0f} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else "")
