"""Checks a completion or a chat, and makes its call."""

from collections.abc import Sequence
from itertools import dropwhile, takewhile

from surefoot.chat.prompter import ChatPlan
from surefoot.chat.response_format import answer_grammar
from surefoot.errors import InvalidArgumentError, StateError, UnsupportedFeatureError
from surefoot.model.calls import ReplyCall
from surefoot.model.loading import LoadedModel
from surefoot.model.marked_prompts import MarkingLayout, marked_prompt
from surefoot.model.reply_events import ReplyEvents
from surefoot.model.requests import (
    CallSettings,
    ChatRequest,
    CompletionRequest,
    Progress,
    ReplyRequest,
)
from surefoot.model.sampling import grammar_of, scheduler_request, tokenize
from surefoot.scheduler.cache.sequence import common_prefix
from surefoot.scheduler.job import Job
from surefoot.scheduler.picture_rows import Spans, found_in
from surefoot.scheduler.reply_job import ReplyJob
from surefoot.scheduler.request import (
    LogitsProcessorList,
    MinTokensLogitsProcessor,
    Request,
    StoppingCriteriaList,
)
from surefoot.state.prompt_cache import PromptCache
from surefoot.text.infill import Infill

# For a whole answer of the server's. Each takes some 400 bytes on its way to the client.
_MOST_LOGPROBS = 250_000
_TOKENS_OWN_COST = 2  # Beside its alternatives.


def completion_call(
    model: LoadedModel, settings: CallSettings, asked: CompletionRequest, progress: Progress
) -> ReplyCall:
    limit, given = model.context.context_length, asked.prompt
    prompt = given if isinstance(given, str | bytes) else model.tokenizer.checked(given)
    infill = None if asked.pictures else _infill(model, asked.suffix)
    spans: Spans = ()
    if asked.pictures:
        tokens, spans = marked_prompt(model, settings, asked)
    elif infill:
        suffix = asked.suffix or ""
        tokens = infill.prompt(prompt, suffix, suffix_first=settings.suffix_first, limit=limit)
    elif isinstance(prompt, list):
        tokens, spans = model.runner.with_held_pictures(prompt)
    else:
        tokens = text_prompt(model, settings, prompt)
    tokens = progress.prompt or _after(model, asked.earlier_tokens, tokens)
    grammar = answer_grammar(asked.response_format, grammar_of(asked))
    request = scheduler_request(model, settings, asked, tokens, grammar)
    request.spans = _placed(spans, tokens, progress)
    if infill:
        request.end_tokens = infill.end_tokens
    if asked.only_echoes:
        request.stopping_criteria = lambda *_: True
    request.scores_prompt = asked.echo and asked.top_logprobs is not None
    job = _job(model, settings, asked, request, progress)
    events = ReplyEvents(
        job,
        model.tokenizer,
        prompt=prompt,
        echo=asked.echo,
        names_alternatives=asked.names_alternatives,
    )
    return ReplyCall(
        model.scheduler, job, events, prompt_cache(model, settings, job), stream=asked.stream
    )


def chat_call(
    model: LoadedModel, settings: CallSettings, asked: ChatRequest, progress: Progress
) -> ReplyCall:
    plan = chat_plan(model, settings, asked)
    earlier = list(asked.earlier_tokens)
    if earlier and earlier[-1] not in plan.end_tokens:
        earlier += _turn_ending(model, settings)  # It is no part of a reply.
    tokens = progress.prompt or _after(model, earlier, plan.prompt)
    request = scheduler_request(model, settings, asked, tokens, plan.grammar)
    request.spans = _placed(plan.spans, tokens, progress)
    request.stop = () if plan.is_structured else request.stop
    request.turn_ends, request.guide = plan.stop, plan.guide
    request.end_tokens, request.shown_tokens = plan.end_tokens, plan.shown_tokens
    if plan.stopping_criteria:
        request.stopping_criteria = StoppingCriteriaList([*asked.criteria, plan.stopping_criteria])
    job = _job(model, settings, asked, request, progress)
    events = ReplyEvents(job, model.tokenizer, parser=plan.parser)
    return ReplyCall(
        model.scheduler, job, events, prompt_cache(model, settings, job), stream=asked.stream
    )


def text_prompt(model: LoadedModel, settings: CallSettings, text: str | bytes) -> list[int]:
    own, limit = model.tokenizer, model.context.context_length
    if settings.tokenize is None or not text:
        return own.tokenize_prompt(text, limit=limit)
    own.check_fits(text, limit)
    tokens = tokenize(model, settings, text, add_bos=False, special=True)
    return [own.bos, *tokens] if own.adds_bos and tokens[:1] != [own.bos] else tokens


def chat_plan(
    model: LoadedModel, settings: CallSettings, asked: ChatRequest, *, marks_pictures: bool = False
) -> ChatPlan:
    """With `marks_pictures`, the prompt is one that a completion takes with those pictures."""
    model.runner.require_generation()  # Before the template, which an encoder lacks.
    layout = model.sight.layout
    return model.prompter.plan(
        model.conversation(asked.messages, settings),
        chat_format=settings.chat_format,
        formatter=settings.formatter,
        open_picture=settings.open_picture,
        context_length=model.context.context_length,
        tools=asked.tools,
        tool_choice=asked.tool_choice,
        functions=asked.functions,
        function_call=asked.function_call,
        parallel_tool_calls=asked.parallel_tool_calls,
        response_format=asked.response_format,
        grammar=grammar_of(asked),
        continues=asked.continues,
        template_kwargs={**settings.template_kwargs, **asked.template_kwargs},
        layout=(lambda: MarkingLayout(layout())) if marks_pictures else layout,
    )


def _infill(model: LoadedModel, suffix: object) -> Infill | None:
    if not isinstance(suffix, str | None):
        raise InvalidArgumentError(f"suffix must be a string, not {suffix!r}")
    try:
        return None if suffix is None else Infill(model.metadata, model.tokenizer)
    except UnsupportedFeatureError:
        if suffix:
            raise
        return None


def _after(model: LoadedModel, earlier: Sequence[int], prompt: list[int]) -> list[int]:
    if not earlier:
        return prompt
    tokenizer = model.tokenizer  # Where it adds no BOS, that token may open every turn.
    has_bos = tokenizer.adds_bos and prompt[:1] == [tokenizer.bos]
    return tokenizer.checked(earlier) + prompt[has_bos:]


def _placed(spans: Spans, tokens: list[int], progress: Progress) -> Spans:
    """Earlier tokens move them, and another process may have had a longer or shorter text."""
    if not spans and not progress.prompt:
        return ()
    if (found := found_in(tokens, spans)) is None:
        raise StateError(
            "The reply cannot be carried on, since the projector or the context's length has "
            "changed after it began: send the request again"
        )
    return found


def _turn_ending(model: LoadedModel, settings: CallSettings) -> list[int]:
    """The token with which the template ends a reply, and any white space that it puts next."""
    turns = [{"role": role, "content": "Hi"} for role in ("user", "assistant", "user")]
    first, both = (chat_plan(model, settings, ChatRequest(turns[:count])) for count in (1, 3))
    after = both.prompt[common_prefix(first.prompt, both.prompt) :]
    end, *rest = [*dropwhile(lambda t: t not in both.end_tokens, after)] or [model.tokenizer.eos]
    return [end, *takewhile(lambda token: model.tokenizer.piece(token).isspace(), rest)]


def _job(
    model: LoadedModel,
    settings: CallSettings,
    asked: ReplyRequest,
    request: Request,
    progress: Progress,
) -> ReplyJob:
    request.top_logprobs = asked.top_logprobs
    job = model.runner.reply_job(request, settings.drafter)
    if asked.top_logprobs is not None and asked.logprobs_share is not None:
        most = _MOST_LOGPROBS * asked.logprobs_share / (_TOKENS_OWN_COST + asked.top_logprobs)
        _bound_logprobs(request, most, stream=asked.stream)
    if least := request.max_tokens if asked.options.ignore_eos else asked.options.min_tokens:
        ban = MinTokensLogitsProcessor(least, list(request.end_tokens), len(request.prompt))
        others = filter(None, [request.logits_processor])
        request.logits_processor = LogitsProcessorList([*others, ban])
    if progress.delivered:
        request.delivered, request.scored_prompt = progress.delivered.copy(), progress.scored_prompt
        request.scored, request.mirostat_mus = progress.scored, progress.mirostat_mus
        job.rebuild()
    return job


def _bound_logprobs(request: Request, most: float, *, stream: bool) -> None:
    """Those of a prompt, and of a reply that is not streamed, are all held at once."""
    start = 0 if request.scores_prompt else len(request.prompt)

    def check(length: int) -> bool:
        if length - start > most:
            raise InvalidArgumentError(
                f"The answer would hold more than the limit of {_MOST_LOGPROBS} logprobs: ask for "
                "fewer alternatives, choices or tokens, or stream it without echo"
            )
        return False

    check(len(request.prompt))
    if not stream and len(request.prompt) + request.max_tokens - start > most:
        criteria = StoppingCriteriaList([lambda tokens, _: check(len(tokens))])
        criteria += filter(None, [request.stopping_criteria])
        request.stopping_criteria = criteria


def prompt_cache(model: LoadedModel, settings: CallSettings, job: Job) -> PromptCache | None:
    if settings.cache is None:
        return None
    identity, seed = model.adapters.identity(job.request.adapters), model.seeds.state
    return PromptCache(settings.cache, identity, model.tokenizer, model.scheduler, seed)
