"""Generation with guesses beside generation without, on several kinds of text.

Each text is answered in turns by two copies of the model, and the best round counts. The time runs
from the first token to the last. No run guesses from an earlier one's reply.
"""

import argparse
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from surefoot import Llama
from surefoot.native.context import Output
from texts import RENAMING

LETTER = """\
Dear Ms. Okafor, thank you for you're letter of 3 March. We are sorry that the washing machine \
arived with a dented door, and that nobody ansered when you called us. A technician will visit on \
Tuesday between nine and twelve to replace the door. If that time does not suit you, please tell \
us by Friday and we will find an other. We have also refunded the cost of delivary, which should \
reach your account within five working days."""
REPORT = """\
The town council met on Monday to discuss the old railway bridge, which has been closed to traffic \
since a flood damaged its eastern pier in November. The county engineer said that repairing the \
bridge would cost 2.4 million and take nine months, while a new bridge would cost 6 million and \
take two years. Shop owners on Mill Street said that their sales have fallen by a third since the \
closure. The council voted seven to two to repair the bridge, and asked the county to run a free \
bus between Mill Street and the station until the work is done."""
TABLE = """\
name,department,city,started
Amara Diallo,Engineering,Lisbon,2019
Tom Becker,Sales,Hamburg,2021
Yuki Tanaka,Design,Osaka,2018
Lena Novak,Engineering,Prague,2022
Omar Haddad,Support,Amman,2020"""
CITY = {
    "type": "object",
    "properties": {
        "city_name": {"type": "string"},
        "country_code": {"type": "string"},
        "population_in_millions": {"type": "number"},
        "is_capital": {"type": "boolean"},
    },
    "required": ["city_name", "country_code", "population_in_millions", "is_capital"],
}
CITIES = {"type": "json_object", "schema": {"type": "array", "items": CITY, "minItems": 6}}

# A prompt, and its options. The lookup's first assumptions were checked against these.
TUNED: dict[str, tuple[str, dict[str, Any]]] = {
    "Renaming a variable": (RENAMING, {"temperature": 0}),
    "A story": ("Write a story about a lighthouse keeper.", {}),
    "JSON with a schema": ("List six large cities as JSON.", {"response_format": CITIES}),
}
UNTUNED: dict[str, tuple[str, dict[str, Any]]] = {
    "Correcting a letter": (f"Correct the spelling in this letter.\n\n{LETTER}", {}),
    "A summary": (f"Summarize this report.\n\n{REPORT}", {}),
    "A table as JSON": (f"Convert this CSV to a JSON array of objects.\n\n{TABLE}", {}),
    "New code": ("Write a Python class for a bank account, with tests.", {}),
    "An explanation": ("Explain how vaccines work.", {}),
    "A poem, at temperature 1.2": ("Write a long poem about the sea.", {"temperature": 1.2}),
}


@contextmanager
def recording_steps(llm: Llama) -> Iterator[list[int]]:
    """A list that gains the number of rows in each call to the engine."""
    context, steps = llm.core_model.context, []
    decode = context.decode

    def recording(rows: Any) -> Any:
        steps.append(len(rows))
        return decode(rows)

    context.decode = recording  # type: ignore[method-assign]
    try:
        yield steps
    finally:
        del context.decode


def answer(llm: Llama, prompt: str, options: dict[str, Any]) -> tuple[list[int], float, list[int]]:
    """The reply's tokens after the first, their time, and their steps."""
    llm.reset()
    messages = [{"role": "user", "content": prompt}]
    chunks = llm.create_chat_completion(messages, seed=1, stream=True, **options)
    next(chunk for chunk in chunks if chunk["choices"][0]["delta"].get("content"))
    known, started = llm.n_tokens, time.perf_counter()
    with recording_steps(llm) as steps:
        for _ in chunks:
            pass
    return llm.eval_tokens[known:], time.perf_counter() - started, steps


def step_costs(llm: Llama, rounds: int = 25) -> dict[int, float]:
    """By its number of tokens, each with its logits, in steps of one."""
    context = llm.core_model.context
    sequence, best = context.create_sequence(), dict.fromkeys((1, 2, 4, 8, 16), math.inf)
    for count in [*best] * rounds:
        context.truncate_sequence(sequence, 0)
        started = time.perf_counter()
        context.decode([(sequence, 100 + at, at, Output.LOGITS) for at in range(count)])
        best[count] = min(best[count], time.perf_counter() - started)
    context.free_sequence(sequence)
    return {count: seconds / best[1] for count, seconds in best.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--draft-model")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tokens", type=int, default=192, help="the most in a reply")
    arguments = parser.parse_args()
    shared = {"device": arguments.device, "n_ctx": 2048, "max_tokens": arguments.tokens}
    plain = Llama(arguments.model, speculate=False, **shared)
    guessing = Llama(arguments.model, draft_model=arguments.draft_model, **shared)

    print(
        "| Text | Tokens | Plain, tokens/s | With guesses | Ratio | Tokens a step | Rows a step |"
    )
    print("|---|---|---|---|---|---|---|")
    for name, (prompt, options) in (TUNED | UNTUNED).items():
        rounds = [
            [answer(llm, prompt, options) for llm in (plain, guessing)]
            for _ in range(arguments.rounds)
        ]
        (expected, plain_seconds, _), (tokens, seconds, steps) = (
            min(runs, key=lambda run: run[1]) for runs in zip(*rounds, strict=True)
        )
        if arguments.device == "cpu" and tokens != expected:
            raise SystemExit(f"Guesses changed a reply: {name}")
        before, after = len(expected) / plain_seconds, len(tokens) / seconds
        print(
            f"| {name} | {len(tokens)} | {before:.1f} | {after:.1f} | {after / before:.2f} "
            f"| {len(tokens) / len(steps):.2f} | {sum(steps) / len(steps):.1f} |",
            flush=True,
        )
    costs = ", ".join(f"{count}: {cost:.2f}" for count, cost in step_costs(plain).items())
    print(f"\nA step's cost by its tokens: {costs}")


if __name__ == "__main__":
    main()
