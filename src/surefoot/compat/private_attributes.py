"""The private attributes of llama-cpp-python's `Llama` that programs read."""

import functools
from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

from surefoot.chat.templates.formats import chat_templates
from surefoot.compat.facade import Facade
from surefoot.compat.internals import LlamaContext, LlamaModel
from surefoot.compat.replies import ChatHandler, FormatterHandler

T = TypeVar("T")


class _Computed(Generic[T]):
    """Unlike a property, it lets a subclass use the name for something of its own. It stores
    nothing, since a view that pointed back at the model would keep `del` from freeing it."""

    def __init__(self, compute: Callable[[Facade], T]) -> None:
        self._compute = compute

    def __get__(self, llm: Any, _: object = None) -> T:
        return cast(T, self) if llm is None else self._compute(llm)


class PrivateAttributes:
    _model = _Computed(LlamaModel)
    _ctx = _Computed(LlamaContext)
    _n_ctx = _Computed(lambda llm: llm.context_params.n_ctx)
    _n_vocab = _Computed(lambda llm: llm.core_model.tokenizer.size)
    _token_eos = _Computed(lambda llm: llm.core_model.tokenizer.eos)
    _token_nl = _Computed(lambda llm: llm.token_nl())
    _logits_all = _Computed(lambda llm: llm.context_params.logits_all)
    # Every model with recurrent layers that the engine runs has attention too.
    _is_recurrent = False
    _is_hybrid = _Computed(
        lambda llm: not llm.core_model.vocab_only and llm.core_model.context.is_recurrent
    )

    @functools.cached_property
    def _chat_handlers(self) -> dict[str, ChatHandler]:
        """By `chat_format`: the model's own formats, and any that a program adds."""
        core = cast(Facade, self).core_model
        names = filter(None, [*chat_templates(core.metadata), core.prompter.default_format])
        return {name: FormatterHandler(None, name) for name in names}
