"""Checks a task in the server's terms, and makes its call."""

from surefoot.errors import InvalidArgumentError, UnsupportedFeatureError
from surefoot.model.calls import Call
from surefoot.model.model import Model
from surefoot.model.ranking import ranking_call
from surefoot.model.requests import EmbedRequest
from surefoot.scheduler.heads import Pooling
from surefoot.server.tasks import Generate, Rank, Task
from surefoot.server.worker.activities import Activity, Replying
from surefoot.server.worker.lookups import look_up
from surefoot.server.worker.messages import Start
from surefoot.text.tokenizer import Tokenizer


def prepare(model: Model, order: Start) -> Activity:
    _check_ability(model, task := order.task)
    if isinstance(task, Generate):
        call = model.reply(task, progress=order.progress)
        call.begin()
        return Replying(order.id, call, order.progress)
    if isinstance(task, EmbedRequest):
        _check_token_ids(model.tokenizer, task)
        return Activity(order.id, model.embed(task))
    if isinstance(task, Rank):
        ranking = ranking_call(model, task.request, as_probabilities=task.as_probabilities)
        return Activity(order.id, ranking)
    result = look_up(model, task)
    return Activity(order.id, Call(model.scheduler, [], lambda: [result]))


def _check_ability(model: Model, task: Task) -> None:
    """In words that a client can act on, which the library's are not."""
    is_reranker, context = model.pooling == Pooling.RANK, model.context
    if isinstance(task, EmbedRequest) and is_reranker:
        raise UnsupportedFeatureError(
            "This is a reranker, which gives scores and no vectors: use /v1/rerank, or choose an "
            "embedding model"
        )
    if isinstance(task, Generate) and not (context.has_logits and context.is_causal):
        kind = "a reranker" if is_reranker else "an embedding model"
        raise UnsupportedFeatureError(
            f"This is {kind}, which cannot generate text: choose a language model"
        )


def _check_token_ids(tokenizer: Tokenizer, task: EmbedRequest) -> None:
    """Ids from another vocabulary would give a vector that has nothing to do with the text."""
    for ids in (each for each in task.inputs if each and not isinstance(each, str | bytes)):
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
