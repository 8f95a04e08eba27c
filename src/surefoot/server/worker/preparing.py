"""Checks a task, and turns it into the library's calls."""

import bisect
import functools
import logging
from typing import Any

import numpy as np

from surefoot.chat.response_format import answer_grammar
from surefoot.errors import ContextOverflowError, InvalidArgumentError, UnsupportedFeatureError
from surefoot.grammar.grammar import Grammar
from surefoot.llama import Llama
from surefoot.model import arguments, chatting, completing
from surefoot.model.calls import JobCall
from surefoot.model.embeddings import EmbeddingCall
from surefoot.model.ranking import RankCall
from surefoot.scheduler.embedding_job import Pooling
from surefoot.scheduler.request import (
    LogitsProcessor,
    Request,
    StoppingCriteriaList,
    check_length,
)
from surefoot.server.tasks import Embed, Generate, Measured, Progress, Rank, Task, Tokenize
from surefoot.server.worker.activities import Activity, Computing, Replying
from surefoot.server.worker.messages import Start
from surefoot.text.tokenizer import Tokenizer

# What a conversation that had to be shortened may fill. The rest is for the reply.
_SHORTENED_SHARE = 0.75
_KEPT_ROLES = ("system", "developer")

# For a whole request. Each takes some 400 bytes on its way through the worker and the server.
_MOST_LOGPROBS = 250_000
_TOKENS_OWN_COST = 2  # Beside its alternatives.

_logger = logging.getLogger("surefoot.server")


def prepare(llm: Llama, order: Start) -> Activity:
    task, scheduler = order.task, llm._runner.scheduler
    _check_ability(llm, task)
    if isinstance(task, Generate):
        return Replying(order.id, _reply_call(llm, task, order.progress), order.progress)
    if isinstance(task, Embed):
        _check_token_ids(llm._model.tokenizer, task)
        call = EmbeddingCall(llm, task.inputs, truncate=task.truncate)
        vectors = functools.partial(call.embeddings, normalize=False, return_count=True)
        return Computing(order.id, scheduler, call.jobs, lambda: _measured(*vectors()))
    if isinstance(task, Rank):
        ranking = RankCall(
            llm, task.query, task.documents, truncate=task.truncate, longest=task.longest_document
        )
        scores = functools.partial(ranking.scores, return_count=True)
        return Computing(order.id, scheduler, ranking.jobs, lambda: _measured(*scores()))
    result: object
    if isinstance(task, Tokenize):
        result = llm.tokenize(task.text, special=True)
    else:
        result = llm.detokenize(task.tokens).decode(errors="replace")
    return Computing(order.id, scheduler, [], lambda: result)


def _check_ability(llm: Llama, task: Task) -> None:
    """In words that a client can act on, which the library's are not."""
    is_reranker, context = llm.pooling_type() == Pooling.RANK, llm._runner.scheduler.context
    if isinstance(task, Embed) and is_reranker:
        raise UnsupportedFeatureError(
            "This is a reranker, which gives scores and no vectors: use /v1/rerank, or choose an "
            "embedding model"
        )
    if isinstance(task, Generate) and not (context.has_logits and context.is_causal):
        kind = "a reranker" if is_reranker else "an embedding model"
        raise UnsupportedFeatureError(
            f"This is {kind}, which cannot generate text: choose a language model"
        )


def _check_token_ids(tokenizer: Tokenizer, task: Embed) -> None:
    """Ids from another vocabulary would give a vector that has nothing to do with the text."""
    for ids in (each for each in task.inputs if each and not isinstance(each, str)):
        if tokenizer.adds_bos and ids[0] != tokenizer.bos:
            fault = f"do not begin with the model's CLS or BOS, {tokenizer.bos}"
        elif tokenizer.adds_eos and ids[-1] != tokenizer.eos:
            fault = f"do not end with the model's SEP or EOS, {tokenizer.eos}"
        elif not 0 <= min(ids) <= max(ids) < tokenizer.size:
            fault = f"are not all among the model's {tokenizer.size}"
        else:
            continue
        raise InvalidArgumentError(
            f"The input's token ids {fault}, so they seem to come from another tokenizer: send "
            "text. LangChain's OpenAIEmbeddings does that with check_embedding_ctx_length=False"
        )


def _measured(values: list[Any], token_count: int) -> Measured:
    return Measured(np.array(values, np.float32), token_count)


def _reply_call(llm: Llama, task: Generate, progress: Progress) -> JobCall:
    options = dict(task.options)
    if task.grammar is not None:
        options["grammar"] = Grammar.from_gbnf(task.grammar)
    if "messages" not in options:
        wanted = options.pop("response_format", None)
        options["grammar"] = answer_grammar(wanted, options.get("grammar"))
    if task.text_bias:
        options["logit_bias"] = {
            token: bias
            for text, bias in task.text_bias.items()
            for token in llm.tokenize(text, add_bos=False, special=True)
        }
    method = Llama.create_chat_completion if "messages" in options else Llama.create_completion
    options = llm._defaults.filled(arguments.bound(method, **options), task.usual)
    try:
        call = _library_call(llm, options)
    except ContextOverflowError:
        if not task.drops_old_turns:
            raise
        call = _call_without_old_turns(llm, options)

    request = call.job.request
    if task.penalty_window is not None:
        request.penalty_window = task.penalty_window
    if task.only_echoes:
        request.stopping_criteria = lambda *_: True
    if prompt := progress.prompt or _after_earlier_tokens(llm, task, request):
        check_length(len(prompt), llm.n_ctx(), spare=1)
        request.prompt = prompt
        request.max_tokens = min(request.max_tokens, llm.n_ctx() - len(prompt))
    if request.top_logprobs is not None:
        _bound_logprobs(request, task)
    if least := llm.n_ctx() if task.ignores_end else task.min_tokens:
        request.logits_processor = _without_early_end(request, least)
    if progress.delivered:
        request.delivered, request.scored_prompt = progress.delivered.copy(), progress.scored_prompt
        request.scored, request.mirostat_mus = progress.scored, progress.mirostat_mus
        call.job.rebuild()
    call.begin()
    return call


def _bound_logprobs(request: Request, task: Generate) -> None:
    """Those of a prompt, and of a reply that is not streamed, are all held at once."""
    most = _MOST_LOGPROBS * task.logprobs_share / (_TOKENS_OWN_COST + (request.top_logprobs or 0))
    start = 0 if request.scores_prompt else len(request.prompt)

    def check(length: int) -> bool:
        if length - start > most:
            raise InvalidArgumentError(
                f"The answer would hold more than the limit of {_MOST_LOGPROBS} logprobs: ask for "
                "fewer alternatives, choices or tokens, or stream it without echo"
            )
        return False

    check(len(request.prompt))
    if task.is_gathered and len(request.prompt) + request.max_tokens - start > most:
        criteria = StoppingCriteriaList([lambda tokens, _: check(len(tokens))])
        criteria += filter(None, [request.stopping_criteria])
        request.stopping_criteria = criteria


def _library_call(llm: Llama, options: dict[str, Any]) -> JobCall:
    if "messages" not in options:
        return completing.prepare(llm, options)
    call = chatting.prepare(llm, options)
    assert isinstance(call, JobCall)  # No handler of a user's own is registered here.
    return call


def _call_without_old_turns(llm: Llama, options: dict[str, Any]) -> JobCall:
    """Keeps the system and developer messages, and the latest exchanges that fit."""
    messages = options["messages"]
    starts = [at for at, message in enumerate(messages) if message["role"] == "user"] or [0]

    def call_from(start: int) -> JobCall:
        kept = [m for at, m in enumerate(messages) if at >= start or m["role"] in _KEPT_ROLES]
        return _library_call(llm, options | {"messages": kept})

    def fits(start: int) -> bool:
        try:
            return call_from(start).job.request.length <= _SHORTENED_SHARE * llm.n_ctx()
        except ContextOverflowError:
            return False

    start = starts[bisect.bisect_left(starts, True, hi=len(starts) - 1, key=fits)]
    call = call_from(start)
    _logger.warning(
        "A conversation exceeds the context of %d tokens, so its first %d turns are left out",
        llm.n_ctx(),
        sum(message["role"] not in _KEPT_ROLES for message in messages[:start]),
    )
    return call


def _after_earlier_tokens(llm: Llama, task: Generate, request: Request) -> list[int]:
    if not task.earlier_tokens:
        return []
    tokenizer = llm._model.tokenizer
    earlier = tokenizer.checked(task.earlier_tokens)
    if "messages" in task.options and earlier[-1] not in request.end_tokens:
        earlier.append(tokenizer.eos)  # The token that ends a reply is no part of it.
    return earlier + request.prompt[request.prompt[0] == tokenizer.bos :]


def _without_early_end(request: Request, min_tokens: int) -> LogitsProcessor:
    """It keeps no count of its own, so it is right in a reply that was taken over."""
    least_length, ends = len(request.prompt) + min_tokens, list(request.end_tokens)

    def process(tokens: Any, scores: Any) -> Any:
        if len(tokens) < least_length:
            scores[ends] = -np.inf
        return scores

    return process
