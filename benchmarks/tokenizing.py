"""Tokenizes the same texts with Surefoot and llama-cpp-python, in turns, and prints the ratios.

usage: tokenizing.py --peer PYTHON FILE.gguf...

PYTHON has llama-cpp-python. Times are CPU times, the best of several turns. Exits with 1 if
Surefoot is slower in any case.
"""

import argparse
import importlib
import json
import subprocess
import sys
import textwrap
import time
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

OURS, PEER = "surefoot", "llama_cpp"
TURNS = 3
SECONDS_A_CASE = 0.03

_PARAGRAPHS = [" ".join(each.split()) for text in topics.values() for each in text.split("\n\n")]
_SENTENCES = "Привет, как дела? 天空为什么是蓝色的。 Ein naïves Café in Zürich. 안녕하세요 🦙\n"
TEXTS = {
    "Two words": "Hello world",
    "A sentence": "Why is the sky blue by day, and red at sunset?",
    "Prose": "\n\n".join(_PARAGRAPHS)[:50_000],
    "Code": Path(textwrap.__file__).read_text(encoding="utf-8"),
    "Many scripts": _SENTENCES * 100,
}


def seconds_a_call(llm: Any, text: bytes) -> float:
    calls = 1
    while True:
        started = time.process_time()
        for _ in range(calls):
            llm.tokenize(text, True, True)
        if (seconds := time.process_time() - started) >= SECONDS_A_CASE:
            return seconds / calls
        calls *= 4


def measure(package: str, path: str) -> dict[str, float]:
    llama = importlib.import_module(package).Llama
    started = time.process_time()
    llm = llama(path, vocab_only=True, verbose=False)
    llm.tokenize(b"Whatever is put off until the first call counts as loading.", True, True)
    seconds = {"Loading": time.process_time() - started}
    for name, text in TEXTS.items():
        if package == PEER:
            # It makes room for a trained context's tokens, and starts again if that is too little,
            # as it always is with only a vocabulary loaded. Just enough room is its best case.
            llm._model.n_ctx_train = (len(llm.tokenize(text.encode(), True, True))).__int__
        seconds[name] = seconds_a_call(llm, text.encode())
    return seconds


def speedups(path: Path, peer: str) -> list[float]:
    runs: dict[str, list[dict[str, float]]] = {OURS: [], PEER: []}
    # Python's own documentation and source differ between versions, so both get the same ones.
    texts = json.dumps(TEXTS).encode()
    for _ in range(TURNS):
        for package, python in ((OURS, sys.executable), (PEER, peer)):
            command = [python, __file__, "--measure", package, str(path)]
            finished = subprocess.run(command, input=texts, capture_output=True)
            if finished.returncode:
                sys.exit(finished.stderr.decode(errors="replace"))
            runs[package].append(json.loads(finished.stdout))
    return [
        min(run[name] for run in runs[PEER]) / min(run[name] for run in runs[OURS])
        for name in ("Loading", *TEXTS)
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--peer", required=True, metavar="PYTHON")
    options = parser.parse_args()
    print("How many times as fast as llama-cpp-python:\n")
    print(f"| Vocabulary | Loading | {' | '.join(TEXTS)} |\n|---|---|{'---|' * len(TEXTS)}")
    is_slower = False
    for path in options.files:
        ratios = speedups(path, options.peer)
        print(f"| {path.stem} | {' | '.join(f'{ratio:.1f}' for ratio in ratios)} |", flush=True)
        is_slower |= min(ratios) < 1
    return is_slower


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        TEXTS.update(json.load(sys.stdin))
        print(json.dumps(measure(*sys.argv[2:])))
    else:
        sys.exit(main())
