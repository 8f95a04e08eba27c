"""What is compared, and the targets that each case should reach."""

import re
from dataclasses import dataclass

CROWDING = 4  # Threads for each core.

# Some layers of a model of each architecture that the last release refuses. See family_designs.py.
FAMILIES = {
    "deepseek2": "GLM-4.7-Flash",
    "glm4": "GLM-4-9B",
    "glm4moe": "GLM-4.5-Air",
    "lfm2": "LFM2-1.2B",
    "lfm2moe": "LFM2-8B-A1B",
    "lfm3": "LFM3-1.7B",
    "muse-glimmer": "Muse Glimmer",
    "qwen3next": "Qwen3-Next",
    "granitemoe": "Granite 3.1 1B-A400M",
    "granitehybrid": "Granite 4.0 H Micro",
    "nemotron_h": "Nemotron Nano 9B v2",
    "nemotron_h_moe": "Nemotron 3 Nano",
}
MODELS = {
    "135m": "SmolLM2-135M",
    "gemma": "Gemma 3 270M",
    "360m": "SmolLM2-360M",
    "1b": "1B",
    "1.7b": "SmolLM2-1.7B",
    "moe": "MoE",
    "qwen35": "Qwen3.5",
    **FAMILIES,
}
CONDITIONS = {"crowded": f"{CROWDING} threads a core", "neighbour": "a busy neighbour"}
USUAL_PROMPT_TOKENS = 256
FLOAT_FORMATS = ("F32", "F16", "BF16", "F8_E4M3")
# Formats that the last release refuses, and those that the peer does.
NEW_FORMATS = ("Q2_0", "Q1_0", "PQ2_0", "PTQ1_0", "F8_E4M3")
FORK_FORMATS = ("PQ2_0", "PTQ1_0")
# llama-quantize cannot make all of these, so every matrix is random blocks of the one format.
LOW_BIT_FORMATS = (
    *("IQ3_S", "IQ3_XXS", "IQ2_S", "IQ2_XS", "IQ2_XXS", "IQ1_M", "IQ1_S", "TQ2_0", "TQ1_0"),
    *NEW_FORMATS,
)


@dataclass(frozen=True)
class Target:
    """Either one is enough, since a release that was near the ceiling left little to gain."""

    gain: float  # Over the last release.
    share: float  # Of the machine's ceiling.


QUANTIZED_PROMPT = Target(gain=1.5, share=0.6)
FLOAT_PROMPT = Target(gain=2.0, share=0.8)
GENERATION = Target(gain=1.12, share=0.9)

GROUPS = {
    "main": [
        "135m:Q8_0:256",
        "gemma:Q4_K_M:256",
        "360m:Q4_K_M:256",
        "1b:Q4_K_M:256",
        "1b:Q4_0:256",
        "1b:Q8_0:256",
        "1b:F16:256",
        "1b:BF16:256",
        "1.7b:Q4_K_M:256",
        "135m:Q8_0:4096",
        "moe:Q4_K_M:256",
        "qwen35:Q4_K_M:256",
    ],
    "formats": ["1b:Q6_K:256", "1b:IQ4_XS:256"],
    "low-bit": [f"1b:{name}:256" for name in LOW_BIT_FORMATS],
    # The smallest model, since its threads meet most often.
    "contention": ["135m:Q8_0:256", "135m:Q8_0:256:crowded", "135m:Q8_0:256:neighbour"],
    "families": [f"{name}:Q4_K_M:256" for name in FAMILIES],
}

SYNTAX = (
    f"a group ({', '.join(GROUPS)}) or MODEL:FORMAT:PROMPT_TOKENS[:CONDITION], where MODEL is one "
    f"of {', '.join(MODELS)}, and CONDITION is {' or '.join(CONDITIONS)}"
)
_PATTERN = rf"({'|'.join(map(re.escape, MODELS))}):(\w+):([1-9]\d*)(?::({'|'.join(CONDITIONS)}))?"


@dataclass(frozen=True)
class Case:
    model: str
    format: str
    prompt_tokens: int
    condition: str | None = None

    @classmethod
    def parse(cls, name: str) -> "Case":
        if not (match := re.fullmatch(_PATTERN, name)):
            raise ValueError(f"{name!r} is not {SYNTAX}")
        model, weights, tokens, condition = match.groups()
        return cls(model, weights.upper(), int(tokens), condition)

    def __str__(self) -> str:
        parts = [self.model, self.format, str(self.prompt_tokens), self.condition]
        return ":".join(filter(None, parts))

    @property
    def title(self) -> str:
        parts = [f"{MODELS[self.model]} {self.format}"]
        if self.prompt_tokens != USUAL_PROMPT_TOKENS:
            parts.append(f"{self.prompt_tokens} tokens")
        if self.condition:
            parts.append(CONDITIONS[self.condition])
        return ", ".join(parts)

    @property
    def targets(self) -> dict[str, Target]:
        if self.format in LOW_BIT_FORMATS:
            return {}  # The last release held these at up to twice their size, to be faster.
        prompt = FLOAT_PROMPT if self.format in FLOAT_FORMATS else QUANTIZED_PROMPT
        return {"prompt": prompt, "generation": GENERATION}


def chosen_cases(names: list[str]) -> list[Case]:
    """Without names, all groups but the families, whose files take 15 GB."""
    names = names or [group for group in GROUPS if group != "families"]
    expanded = [each for name in names for each in GROUPS.get(name, [name])]
    return list(dict.fromkeys(map(Case.parse, expanded)))
