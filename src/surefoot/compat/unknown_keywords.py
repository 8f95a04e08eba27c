"""Keywords that `Llama()` does not have. llama-cpp-python swallows them, so programs pass many."""

import difflib
from collections.abc import Collection, Mapping

from surefoot.errors import ArgumentWarning, InvalidArgumentError
from surefoot.util.warn import warn

# llama-cpp-python has dropped these, and its integrations still pass them.
_OBSOLETE = {"n_parts", "f16_kv", "mul_mat_q", "rpc_servers"}

# Of the keywords of `Llama()` and of its calls, those that leave every answer as it is.
_HARMLESS = {
    "device", "on_device_error", "n_gpu_layers", "n_cpu_moe", "split_mode", "main_gpu",
    "tensor_split", "use_mmap", "use_mlock", "n_ctx", "n_batch", "n_ubatch", "n_threads",
    "n_threads_batch", "offload_kqv", "flash_attn", "op_offload", "swa_full", "no_perf", "numa",
    "verbose", "logits_all", "embedding", "vocab_only", "draft_model", "model_path", "model",
    "stream", "echo", "logprobs", "top_logprobs", "speculate", "mmproj_offload",
}  # fmt: skip

_PER_CALL = "pass it to each completion"

# Other programs' names for what would change an answer, each with its cure.
_ELSEWHERE = {
    "system": "send it as the first message of each chat",
    "system_prompt": "send it as the first message of each chat",
    "chat_template": "override 'tokenizer.chat_template' with kv_overrides",
    "template": "pass chat_format or chat_handler",
    "lora": "pass lora_path or lora_adapters",
    "adapter_path": "pass lora_path",
    "control_vector": "control vectors are not supported",
    "clip_model_path": "pass mmproj",
    "json_schema": "pass response_format to each chat",
    "temp": "pass temperature",
    "repetition_penalty": "pass repeat_penalty",
    "n_predict": "pass max_tokens",
    "max_new_tokens": "pass max_tokens",
    "rms_norm_eps": "override the file's value with kv_overrides",
}


def check_unknown(
    given: Mapping[str, object], known: Collection[str], per_call: Collection[str]
) -> None:
    """Refuses what is or resembles a keyword that changes answers, and warns of the rest."""
    cures = dict.fromkeys(per_call, _PER_CALL) | _ELSEWHERE
    cures |= {name: f"did you mean {name!r}?" for name in known}
    for name in sorted(given.keys() - _OBSOLETE - set(known)):
        meant = next(iter(difflib.get_close_matches(name, cures, n=1, cutoff=0.75)), None)
        hint = f"; {cures[meant]}" if meant else ""
        if meant and meant not in _HARMLESS and given[name] is not None:
            raise InvalidArgumentError(f"Llama() has no argument {name!r}{hint}")
        warn(f"Llama() has no argument {name!r}, so it is ignored{hint}", ArgumentWarning)
