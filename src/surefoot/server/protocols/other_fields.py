"""The fields that clients of other servers send, where they would change an answer.

Each is another spelling of one of ours, or is refused. Any other unknown field is ignored.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any

Spellings = Mapping[str, str]  # Our name for each.
# Whether a value leaves the answer as it is, and what to do about one that does not.
Refusals = Mapping[str, tuple[Callable[[Any], bool], str]]


def _refused(
    names: str, is_neutral: Callable[[Any], bool] = lambda value: not value, cure: str = ""
) -> Refusals:
    return dict.fromkeys(names.split(), (is_neutral, cure or "leave it out"))


def _among(*values: object) -> Callable[[Any], bool]:
    return values.__contains__


def _at_most(limit: float) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, int | float) and value <= limit


def misplaced(names: str, cure: str) -> Refusals:
    """Fields of another route."""
    return _refused(names, cure=cure)


_NAME_AN_ADAPTER = "start the server with --lora-modules NAME=FILE, and send NAME as the model"

SAMPLING_SPELLINGS: Spellings = {
    **dict.fromkeys(["n_predict", "num_predict", "max_new_tokens"], "max_tokens"),
    "max_output_tokens": "max_tokens",
    "min_new_tokens": "min_tokens",
    "repetition_penalty": "repeat_penalty",
    "mirostat": "mirostat_mode",
    "typ_p": "typical_p",
    "stop_sequences": "stop",
    "random_seed": "seed",
}

# These are limits, which we cannot keep. So they are refused unless they turn thinking off.
THINKING_SPELLINGS: Spellings = dict.fromkeys(
    ["reasoning_budget_tokens", "thinking_budget_tokens", "thinking_token_budget"],
    "thinking_budget",
)

SAMPLING_REFUSALS: Refusals = {
    **_refused("dry_multiplier xtc_probability dynatemp_range top_a smoothing_factor n_indent"),
    **_refused("no_repeat_ngram_size use_beam_search include_stop_str_in_output stop_token_ids"),
    **_refused("bad_words banned_strings allowed_token_ids", cure="use logit_bias"),
    **_refused("top_n_sigma adaptive_target t_max_predict_ms", _at_most(0)),
    **_refused("min_keep", _at_most(1)),
    **_refused("tfs_z", _among(0, 1, 2)),
    **_refused("length_penalty cfg_scale guidance_scale", _among(1)),
    **_refused("skip_special_tokens", _among(True)),
    **_refused(
        " ".join(THINKING_SPELLINGS), _at_most(0), "turn thinking on or off, or set max_tokens"
    ),
    **_refused("lora lora_path lora_request adapters", cure=_NAME_AN_ADAPTER),
    **_refused(
        "guided_regex guided_choice guided_grammar structured_outputs regex ebnf grammar_lazy",
        cure="send a JSON schema, or GBNF as grammar",
    ),
    **_refused("chat_template", cure="start the server with chat_format or kv_overrides"),
    **_refused("truncate_prompt_tokens continue_final_message documents web_search_options"),
    **_refused("input_prefix input_suffix input_extra", cure="send prompt and suffix"),
    **_refused("add_generation_prompt", _among(True)),
    **_refused("verbosity", _among("medium")),
    **_refused("audio prompt_embeds", cure="the server reads only text and pictures"),
    **_refused("modalities", _among(["text"], []), "the server writes only text"),
    **_refused("images image_data multimodal_data", cure="put each picture in a chat's message"),
    **_refused(
        "mmproj clip_model_path image_min_tokens image_max_tokens mm_processor_kwargs",
        cure="only the server's settings choose the projector and the size of pictures",
    ),
}

RETRIEVAL_REFUSALS: Refusals = {
    **_refused("truncate_prompt_tokens max_chunks_per_doc", cure="send truncate: true, or neither"),
    **_refused("input_type task instruction prompt_name", cure="put any prefix in the text"),
    **_refused("rank_fields", cure="send each document as one text"),
    **_refused("embd_normalize", _among(2), "use normalize"),
    **_refused("lora", cure=_NAME_AN_ADAPTER),
    **_refused("images image_data multimodal_data", cure="only text is embedded or ranked"),
}


def respelled(
    given: Mapping[str, Any], own: Collection[str], spellings: Spellings, refusals: Refusals
) -> dict[str, Any]:
    """Only the fields that are `own`. Null means the default. Raises as pydantic expects."""
    fields = {name: given[name] for name in own if given.get(name) is not None}
    for name in sorted(given.keys() & spellings.keys()):
        value, ours = given[name], spellings[name]
        if value is not None and fields.setdefault(ours, value) != value:
            raise ValueError(f"{name} and {ours} mean the same, but differ: send only one")
    for name in sorted(given.keys() & refusals.keys()):
        is_neutral, cure = refusals[name]
        if name not in own and given[name] is not None and not is_neutral(given[name]):
            raise ValueError(f"{name} is not supported here: {cure}")
    return fields
