"""llama-server's flags, for `serve`. Each is a setting's alias, stands for settings, tunes
something that Surefoot decides for itself, or is refused since it would change the answers."""

import os
from argparse import SUPPRESS, Action, ArgumentError, ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from surefoot.cli.option_flags import Once
from surefoot.errors import InvalidArgumentError
from surefoot.model.options import kinds
from surefoot.model.options.defaults import samplers_left_out

ALIASES = {
    "model": "-m",
    "model_alias": "-a --alias",
    "ssl_keyfile": "--ssl-key-file",
    "ssl_certfile": "--ssl-cert-file",
    "root_path": "--api-prefix",
    "keep_alive": "--sleep-idle-seconds",
    "n_batch": "-b --batch-size",
    "n_ubatch": "-ub --ubatch-size",
    "n_threads_batch": "-tb --threads-batch",
    "flash_attn": "-fa",
    "verbose": "-v",
}

# Each takes a value, which `as_settings` reads.
_TRANSLATED = {
    "-hf -hfr --hf-repo": ("REPO[:TAG]", "a Hugging Face repository"),
    "-hff --hf-file": ("FILE", "the file in it"),
    "-hft --hf-token": ("TOKEN", "in place of the variable HF_TOKEN"),
    "--models-dir": ("FOLDER", "serve each model in it"),
    "--lora-scaled": ("FILE:N,FILE:N", "adapters with their strengths, each named as its file"),
    "--api-key-file": ("FILE", "holds the key"),
    "--chat-template": ("TEMPLATE", "a format's name, or Jinja"),
    "--chat-template-file": ("FILE", "holds a Jinja template"),
    "-rea --reasoning": ("on|off|auto", "whether the model thinks, unless a request says"),
    "--reasoning-effort": ("LEVEL", "for the template, unless a request says"),
    "--reasoning-budget": ("0|-1", "0 turns thinking off"),
    "--samplers": ("A;B", "turns off those that it does not name"),
    "-to --timeout": ("SECONDS", "both --read-timeout and --write-timeout"),
}
_FORMAT_NAMES = {"llama2": "llama-2", "llama3": "llama-3"}

_IGNORED_SWITCHES = """
    --jinja --embeddings --rerank --reranking --metrics --slots --no-slots --mlock --mmap -cb
    --cont-batching -nocb --no-cont-batching -kvu --kv-unified -no-kvu --no-kv-unified --warmup
    --no-warmup --no-context-shift --ui --webui --no-ui --no-webui
    --cache-prompt --no-cache-prompt -nkvo --no-kv-offload --no-op-offload --no-repack --no-perf
    --check-tensors --prefill-assistant --spec-default --log-disable --log-prefix --log-timestamps
"""
_IGNORED_OPTIONS = """
    -np --parallel --cache-reuse -cram --cache-ram -ctxcp --ctx-checkpoints --keep --prio --poll
    --threads-http -ot --override-tensor -fit --fit -fitt --fit-target -fitc --fit-ctx --models-max
    -sps --slot-prompt-similarity -dt --defrag-thold -lv --verbosity --log-verbosity --log-colors
    --spec-type --draft --draft-max --draft-min --draft-p-min --spec-draft-n-max --spec-draft-n-min
    --spec-draft-p-min -ngld --gpu-layers-draft -cd --ctx-size-draft -devd --device-draft --tags
    --dry-base --dry-allowed-length --dry-penalty-last-n --xtc-threshold --dynatemp-exp
"""

_NO_SAMPLER = "Surefoot lacks that sampler: use --repeat-penalty, --min-p or --top-p"
# The values with which each does nothing, or None for a switch, and what to do about the others.
_REFUSED: dict[str, tuple[str | None, str]] = {
    "--dry-multiplier --xtc-probability --dynatemp-range": ("0 0.0 0.00", _NO_SAMPLER),
    "--top-nsigma --top-n-sigma --adaptive-target": ("-1 -1.0", _NO_SAMPLER),
    "--sampler-seq --sampling-seq": ("", "use --samplers"),
    "--reasoning-format": ("auto deepseek", "a thought always comes in reasoning_content"),
    "--embd-normalize": ("2", "send embd_normalize with a request"),
    "-mmu --mmproj-url": ("", "download the file, and name it with --mmproj"),
    "-mu --model-url -dr --docker-repo": ("", "download the file, or use -hf"),
    "-l --logit-bias --grammar --grammar-file -j --json-schema -jf --json-schema-file": (
        "",
        "send it with each request",
    ),
    "--control-vector --control-vector-scaled --rpc --slot-save-path --path --models-preset": (
        "",
        "leave it out",
    ),
    "--lora-init-without-apply": (None, "name the adapters with --lora-modules NAME=FILE"),
    "--context-shift": (None, "a reply ends when its context is full. Raise -c"),
    "--no-jinja": (None, "the model's own template is used, unless --chat-template names another"),
    "--no-prefill-assistant": (None, "send continue_final_message: false with a request"),
    "-sp --special --skip-chat-parsing": (None, "leave it out"),
}


class _Refuse(Action):
    def __call__(self, _: ArgumentParser, given: Namespace, value: Any, flag: Any = None) -> None:
        neutral, cure = self.const
        if value not in (neutral or "").split():
            raise ArgumentError(None, f"{flag} is not supported: {cure}")


def add_flags(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("as in llama-server, whose tuning flags are accepted too")
    for flags, (metavar, help) in _TRANSLATED.items():
        group.add_argument(*flags.split(), metavar=metavar, help=help, action=Once)
    group.add_argument("--offline", action="store_const", const=True, help="download nothing")
    hidden: dict[str, Any] = {"dest": "_ignored", "help": SUPPRESS}
    for flag in _IGNORED_SWITCHES.split():
        group.add_argument(flag, action="store_const", const=None, **hidden)
    for flag in _IGNORED_OPTIONS.split():
        group.add_argument(flag, **hidden)
    for flags, refusal in _REFUSED.items():
        count = 0 if refusal[0] is None else None
        group.add_argument(*flags.split(), action=_Refuse, const=refusal, nargs=count, **hidden)


def as_settings(given: dict[str, Any]) -> dict[str, Any]:
    """`given` are the flags that have a value, and the result has only `serve`'s own."""
    flags = given.copy()
    _translate_source(flags)
    _translate_adapters(flags)
    _translate_template(flags)
    _translate_thinking(flags)
    if (path := flags.pop("api_key_file", None)) is not None:
        lines = (line.strip() for line in _text_of(path).splitlines())
        if len(keys := [line for line in lines if line and not line.startswith("#")]) != 1:
            raise InvalidArgumentError(f"{path} must hold one key, but it has {len(keys)}")
        _set(flags, "api_key", keys[0], "--api-key-file")
    if (samplers := flags.pop("samplers", None)) is not None:
        flags |= samplers_left_out(samplers.split(";"))
    if (seconds := flags.pop("timeout", None)) is not None:
        flags = {"read_timeout": seconds, "write_timeout": seconds} | flags
    return flags


def _translate_source(flags: dict[str, Any]) -> None:
    if flags.pop("offline", None):
        os.environ["HF_HUB_OFFLINE"] = "1"
    if token := flags.pop("hf_token", None):
        os.environ["HF_TOKEN"] = token
    if folder := flags.pop("models_dir", None):
        flags["models"] = [*flags["models"], folder]
    repo, file = flags.pop("hf_repo", None), flags.pop("hf_file", None)
    if file and not repo:
        raise InvalidArgumentError("--hf-file needs --hf-repo")
    if file:
        _set(flags, "hf_model_repo_id", repo.partition(":")[0], "--hf-repo")
    if repo is not None:
        # With its host, the name can be neither a folder nor one of Ollama's.
        _set(flags, "model", file or f"hf.co/{repo}", "--hf-repo")


def _translate_adapters(flags: dict[str, Any]) -> None:
    for item in filter(None, flags.pop("lora_scaled", "").split(",")):
        file, _, scale = item.rpartition(":")
        if not file or (name := Path(file).stem) in flags.get("lora_adapters", ()):
            raise InvalidArgumentError("--lora-scaled takes FILE:SCALE, and each file's name once")
        flags["lora_adapters"] = flags.get("lora_adapters", {}) | {name: file}
        flags["lora_scales"] = flags.get("lora_scales", {}) | {name: kinds.NUMBER.read(scale)}


def _translate_template(flags: dict[str, Any]) -> None:
    if (path := flags.pop("chat_template_file", None)) is not None:
        if "{" not in (text := _text_of(path)):
            raise InvalidArgumentError(f"{path} holds no Jinja template")
        _set(flags, "chat_template", text, "--chat-template-file")
    if (template := flags.pop("chat_template", None)) is None:
        return
    if "{" not in template:
        _set(flags, "chat_format", _FORMAT_NAMES.get(template, template), "--chat-template")
    elif "chat_format" in flags:
        raise InvalidArgumentError("--chat-format would replace the template: keep one")
    else:
        overrides = flags.get("kv_overrides", {})
        flags["kv_overrides"] = overrides | {"tokenizer.chat_template": template}


def _translate_thinking(flags: dict[str, Any]) -> None:
    variables: dict[str, Any] = {}
    if (effort := flags.pop("reasoning_effort", "default")) != "default":
        variables["reasoning_effort"] = effort
    if (switch := flags.pop("reasoning", "auto")) not in ("on", "off", "auto"):
        raise InvalidArgumentError(f"--reasoning must be on, off or auto, not {switch!r}")
    if (budget := flags.pop("reasoning_budget", "-1")) not in ("0", "-1"):
        raise InvalidArgumentError(
            "--reasoning-budget can only turn thinking off, with 0: to bound a reply, use -n"
        )
    if switch != "auto" or budget == "0":
        variables["enable_thinking"] = switch == "on" and budget != "0"
    if variables:
        flags["chat_template_kwargs"] = variables | flags.get("chat_template_kwargs", {})


def _set(flags: dict[str, Any], key: str, value: str, source: str) -> None:
    if flags.setdefault(key, value) != value:
        raise InvalidArgumentError(f"{source} and --{key.replace('_', '-')} disagree: keep one")


def _text_of(path: str) -> str:
    try:
        return Path(path).read_text("utf-8-sig")
    except OSError as error:
        raise InvalidArgumentError(f"Cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InvalidArgumentError(f"{path} is not UTF-8: save it in that encoding") from None
