"""Has the installed Surefoot continue a sentence, and prints the reply and where it ran.

usage: python try_wheel.py [MODEL [DEVICE]]
"""

import sys

from surefoot import Llama
from surefoot.store import resolve_model


def main(model: str = "HuggingFaceTB/SmolLM2-135M-Instruct", device: str = "auto") -> None:
    with Llama(resolve_model(model, progress=False), n_ctx=64, device=device) as llm:
        reply = llm("The capital of France is", temperature=0, max_tokens=2)["choices"][0]["text"]
        print(reply.strip(), *(f"{part.device} {part.kernels}" for part in llm.placement), sep="\n")
    if "Paris" not in reply:
        sys.exit("The reply is wrong")


if __name__ == "__main__":
    main(*sys.argv[1:])
