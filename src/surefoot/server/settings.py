"""The server's settings, under llama-cpp-python's names. Each is a flag, an environment variable
and a key of the config file."""

import ipaddress
import os
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    model_validator,
)
from typing_extensions import Self

from surefoot.server import spellings

__all__ = ["ConfigFileSettings", "ModelSettings", "ServerSettings", "Settings"]

# Without one of these the server is open, so a value that went missing must not pass for none.
SECURING_KEYS = ("api_key", "ssl_certfile", "ssl_keyfile")


def _filled(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty. Give it a value, or leave it out")
    return text


def _sendable(key: str) -> str:
    if key != key.strip() or not key.isprintable():
        raise ValueError("no client can send a key with a line break in it, or spaces around it")
    return key


def _network(text: str) -> str:
    if text != "*":
        ipaddress.ip_network(text)
    return text


_Filled = Annotated[str, AfterValidator(_filled)]
_Key = Annotated[_Filled, AfterValidator(_sendable)]
_Networks = Annotated[
    list[Annotated[str, AfterValidator(_network)]], BeforeValidator(spellings.words)
]
_Level = Annotated[
    Literal["debug", "info", "warning", "error", "critical"],
    BeforeValidator(lambda name: str(name).lower()),
]
_Duration = Annotated[float, BeforeValidator(spellings.seconds)]
_Words = Annotated[list[str], BeforeValidator(spellings.words)]
_Numbers = Annotated[list[float], BeforeValidator(spellings.words)]
_Object = Annotated[dict[str, Any], BeforeValidator(spellings.json_value)]
_Overrides = Annotated[dict[str, Any], BeforeValidator(spellings.overrides)]


def _setting(default: Any, description: str | None = None, **limits: Any) -> Any:
    """One that has no description is left out of `--help`."""
    return Field(default, description=description, **limits)


def _own(default: Any, description: str, **limits: Any) -> Any:
    """llama-cpp-python lacks it, so its variable need not go without a prefix."""
    return _setting(default, description, json_schema_extra={"prefix": "SUREFOOT_"}, **limits)


class _Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", protected_namespaces=(), hide_input_in_errors=True)

    @classmethod
    def _variables(cls) -> dict[str, str]:
        """The name of each key's variable."""
        return {
            key: f"{extra['prefix'] if isinstance(extra, dict) else ''}{key.upper()}"
            for key, field in cls.model_fields.items()
            if key != "models"
            for extra in [field.json_schema_extra]
        }

    @classmethod
    def _environment(cls) -> dict[str, str]:
        """Names ignore case, but capitals win."""
        variables = sorted(os.environ.items(), reverse=True)
        found = {name.upper(): value for name, value in variables if value}
        return {key: found[name] for key, name in cls._variables().items() if name in found}

    @model_validator(mode="wrap")
    @classmethod
    def _with_environment(cls, given: Any, validate: Callable[[Any], Self]) -> Self:
        """What only a variable gives does not count as set, so a config file can still beat it."""
        if not isinstance(given, Mapping):
            return validate(given)
        stated = {k: v for k, v in given.items() if v is not None or k not in SECURING_KEYS}
        settings = validate(cls._environment() | stated)
        settings.model_fields_set.intersection_update(stated)
        return settings


class ServerSettings(_Settings):
    host: _Filled = _setting("localhost", "the address to listen on; 0.0.0.0 is every one")
    port: int = _setting(8000, "0 picks a free one; Ollama's is 11434", ge=0, le=65535)
    api_key: _Key | None = _setting(None, "what clients must send as a bearer token", repr=False)
    ssl_keyfile: _Filled | None = _setting(None, "the private key for HTTPS")
    ssl_certfile: _Filled | None = _setting(None, "the certificate for HTTPS")
    root_path: str = _setting("", "the prefix under which a proxy serves the routes")
    allowed_hosts: _Words = _own([], "the names by which the server may be reached")
    cors_origins: _Words = _own([], "the web origins that may call the server")
    trusted_proxies: _Networks = _own([], "addresses or networks whose X-Forwarded-* is believed")
    log_level: _Level = _own("info", "debug, info, warning, error or critical")
    max_body_bytes: int = _own(16 << 20, "the largest request", ge=1)
    max_queue: int = _own(256, "how many replies may run or wait, for each model", ge=1)
    worker_timeout: _Duration = _own(120, "seconds of silence that mean a worker hangs", ge=1)
    read_timeout: _Duration = _own(30, "seconds that a client may stall in its request", gt=0)
    write_timeout: _Duration = _own(300, "seconds that a client may leave a reply unread", gt=0)
    drain_timeout: _Duration = _own(3600, "seconds for replies to end after SIGTERM", ge=0)
    truncate: bool = _own(False, "a chat on /api/chat that is too long loses its oldest turns")
    disable_ping_events: bool = _setting(False, "send no comments in a silent stream")
    interrupt_requests: bool = _setting(False)  # No effect: requests are batched.


class ModelSettings(_Settings):
    """None leaves a keyword of `Llama()` at its default."""

    model: str = _setting(..., "as the operand MODEL")
    model_alias: str | None = _setting(None, "the name that clients use, such as llama3:8b")
    hf_model_repo_id: str | None = _setting(None, "a repository, in which --model is a glob")
    keep_alive: _Duration | None = _own(
        None, "how long an idle model stays: 90, 10m, -1 (default: the first for ever, others 5m)"
    )
    device: str = _own("auto", "auto, cpu, cuda or cuda:N", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    n_gpu_layers: int | None = _setting(None, "how many layers to put on a GPU; -1 is all", ge=-1)
    n_cpu_moe: int | None = _own(None, "how many layers' experts stay on the CPU; -1 is all", ge=-1)
    main_gpu: int | None = _setting(None, "the GPU to use first", ge=0)
    tensor_split: _Numbers | None = _setting(None, "each GPU's share of the layers")
    n_ctx: int | None = _setting(None, "the context in tokens (default: the model's)", ge=0)
    n_threads: int | None = _setting(None, "CPU threads (default: the physical cores)", ge=-1)
    use_mmap: bool = _setting(True, "false copies all weights")
    seed: int | None = _setting(None, "makes the series of replies repeatable")
    chat_format: str | None = _setting(None, "a named format, in place of the model's template")
    chat_template_kwargs: _Object | None = _setting(None, "variables for the template, as JSON")
    pooling_type: int | None = _own(None, "1 mean, 2 first token, 3 last token, 4 rank", ge=1)
    lora_path: str | None = _setting(None, "an adapter to apply")
    lora_scale: float | None = _own(None, "the adapter's strength")
    kv_overrides: _Overrides | None = _setting(None, "metadata to replace, as key=type:value")
    type_k: int | None = _setting(None, "the format of cached keys, as a GGML type's number")
    type_v: int | None = _setting(None, "the format of cached values")
    swa_full: bool | None = _own(None, "keep all of a sliding window's cache, to reuse prefixes")
    draft_model: str | None = _setting(None, "a small model, or prompt-lookup-decoding")
    cache: bool = _setting(False, "keep the states of finished replies, to start others from")
    cache_type: Literal["ram", "disk"] = _setting("ram", "ram or disk")
    cache_size: int = _setting(2 << 30, "in bytes", ge=0)

    split_mode: int | None = None
    draft_model_num_pred_tokens: int = 10
    last_n_tokens_size: int | None = None
    rope_scaling_type: int | None = None
    rope_freq_base: float | None = None
    rope_freq_scale: float | None = None
    yarn_ext_factor: float | None = None
    yarn_attn_factor: float | None = None
    yarn_beta_fast: float | None = None
    yarn_beta_slow: float | None = None
    yarn_orig_ctx: int | None = None
    hf_tokenizer_config_path: str | None = None
    hf_pretrained_model_name_or_path: str | None = None
    verbose: bool = False

    # These have no effect.
    embedding: bool = False
    logits_all: bool = False
    vocab_only: bool = False
    n_batch: int | None = None
    n_ubatch: int | None = None
    n_threads_batch: int | None = None
    use_mlock: bool | None = None
    numa: bool | int | None = None
    offload_kqv: bool | None = None
    flash_attn: bool | None = None
    mul_mat_q: bool | None = None
    lora_base: str | None = None

    # These are refused.
    clip_model_path: str | None = None
    rpc_servers: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name in ("clip_model_path", "rpc_servers"):
            if getattr(self, name):
                raise ValueError(f"{name} is not supported: leave it out")
        needed = {
            "hf-autotokenizer": "hf_pretrained_model_name_or_path",
            "hf-tokenizer-config": "hf_tokenizer_config_path",
        }.get(self.chat_format or "")
        if needed and not getattr(self, needed):
            raise ValueError(f"the chat format {self.chat_format} needs {needed}")
        if self.hf_tokenizer_config_path and self.chat_format != "hf-tokenizer-config":
            raise ValueError("hf_tokenizer_config_path needs the chat format hf-tokenizer-config")
        return self


class Settings(ServerSettings, ModelSettings):
    """Of a server with one model."""


class ConfigFileSettings(ServerSettings):
    models: list[ModelSettings] = []
