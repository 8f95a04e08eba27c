"""What is compared, and the ratio to llama-cpp-python that each case should reach."""

import re
from dataclasses import dataclass

CROWDING = 4  # Threads for each core.

MODELS = {
    "135m": "SmolLM2-135M",
    "360m": "SmolLM2-360M",
    "1b": "1B",
    "moe": "MoE",
    "qwen35": "Qwen3.5",
    "minilm": "all-MiniLM-L6-v2",
}
CONDITIONS = {"crowded": f"{CROWDING} threads a core", "neighbour": "a busy neighbour"}
USUAL_PROMPT_TOKENS = 256

# For the prompt, and for generation. Any other case should be at least level.
TARGETS = {
    "135m:Q8_0:256": (1.5, 1.6),
    "360m:Q4_K_M:256": (2.2, 1.8),
    "1b:Q4_K_M:256": (1.7, 1.7),
    "1b:Q4_0:256": (2.0, 1.7),
    "1b:Q8_0:256": (1.6, 1.5),
    "135m:Q8_0:4096": (1.5, 2.0),
}

GROUPS = {
    "targets": list(TARGETS),
    "level": [
        "1b:Q6_K:256",
        "1b:IQ4_XS:256",
        "1b:F16:256",
        "moe:Q4_K_M:256",
        "qwen35:Q4_K_M:256",
        "minilm:F16:embed",
    ],
    # The smallest model, since its threads meet most often.
    "contention": ["135m:Q8_0:256", "135m:Q8_0:256:crowded", "135m:Q8_0:256:neighbour"],
}

SYNTAX = (
    f"a group ({', '.join(GROUPS)}) or MODEL:FORMAT:WORK[:CONDITION], where MODEL is one of "
    f"{', '.join(MODELS)}, WORK is the prompt's length or 'embed', and CONDITION is "
    f"{' or '.join(CONDITIONS)}"
)
_PATTERN = rf"({'|'.join(MODELS)}):(\w+):(?:([1-9]\d*)|embed)(?::({'|'.join(CONDITIONS)}))?"


@dataclass(frozen=True)
class Case:
    model: str
    format: str
    prompt_tokens: int | None  # None for embeddings.
    condition: str | None = None

    @classmethod
    def parse(cls, name: str) -> "Case":
        if not (match := re.fullmatch(_PATTERN, name)):
            raise ValueError(f"{name!r} is not {SYNTAX}")
        model, weights, tokens, condition = match.groups()
        return cls(model, weights.upper(), int(tokens) if tokens else None, condition)

    def __str__(self) -> str:
        parts = [self.model, self.format, str(self.prompt_tokens or "embed"), self.condition]
        return ":".join(filter(None, parts))

    @property
    def title(self) -> str:
        parts = [f"{MODELS[self.model]} {self.format}"]
        if self.prompt_tokens != USUAL_PROMPT_TOKENS:
            parts.append(f"{self.prompt_tokens} tokens" if self.prompt_tokens else "embeddings")
        if self.condition:
            parts.append(CONDITIONS[self.condition])
        return ", ".join(parts)

    @property
    def targets(self) -> dict[str, float]:
        if not self.prompt_tokens:
            return {"prompt": 1.0}
        prompt, generation = TARGETS.get(str(self), (1.0, 1.0))
        return {"prompt": prompt, "generation": generation}


def chosen_cases(names: list[str]) -> list[Case]:
    """All groups, if there are no names."""
    expanded = [each for name in names or GROUPS for each in GROUPS.get(name, [name])]
    return list(dict.fromkeys(map(Case.parse, expanded)))
