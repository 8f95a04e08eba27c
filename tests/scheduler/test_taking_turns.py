"""No call waits for all of another, and none starves."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.decoding import assert_same_bits, logits_of, open_context, random_tokens
from support.replies import VISIBLE
from support.scheduling import load_with_least_cache, record_batches
from support.tiny_bert import TinyBert
from support.tiny_gguf import SMALL, TinyModel
from surefoot import AsyncLlama, Llama
from surefoot.model.calls import Call
from surefoot.native.context import Context
from surefoot.scheduler import admission, batching
from surefoot.scheduler.embedding_job import EmbeddingJob
from surefoot.scheduler.heads import Pooling
from surefoot.scheduler.job import Group
from surefoot.scheduler.request import Request

PLACES = admission.MOST_RUNNING_JOBS
SHORT = [1, 2, 1, 2, 1]  # No other prompt has these tokens.


@pytest.fixture(autouse=True)
def batches(monkeypatch):
    """Of 32 rows, as on a slow machine."""
    monkeypatch.setattr(batching.Batcher, "learn", lambda *_: None)
    return record_batches(monkeypatch)


@pytest.fixture(scope="module")
def long_path(tmp_path_factory):
    model = TinyModel("F32", SMALL, metadata={"llama.context_length": 8192})
    return model.write(tmp_path_factory.mktemp("long") / "long.gguf")


@pytest.fixture
def llm(long_path):
    with Llama(long_path, device="cpu", n_threads=1, embedding=True) as model:
        yield model


def submit(llm, prompt, max_tokens=1, group=None, **options):
    job = llm.core_model.runner.reply_job(Request(prompt, max_tokens, **options))
    job.group = group or job.group
    llm.core_model.runner.scheduler.submit(job)
    return job


def step(llm, count=1):
    scheduler = llm.core_model.runner.scheduler
    for _ in range(count):
        scheduler.between_steps(scheduler._step)


def steps_until_done(llm, job, batches):
    before = len(batches)
    llm.core_model.runner.scheduler.wait(job)
    return len(batches) - before


def rows_of(batches):
    return sum(map(len, batches))


def steps_of_a_newcomer(llm, batches, monkeypatch, busy, newcomer):
    """It comes on another thread, during the fourth step of the busy call."""
    scheduler, decode, started = llm.core_model.runner.scheduler, Context.decode, threading.Event()
    submitted, submit, ours = threading.Event(), scheduler.submit, []

    def noting(job):
        submit(job)
        if job.request.length == len(SHORT):
            ours.append(job)
            submitted.set()

    def held(context, rows):
        if len(batches) == 3:
            started.set()
            assert submitted.wait(60)
        if not (ours and ours[0].done):
            steps.append(len(batches))
        return decode(context, rows)

    steps = []
    monkeypatch.setattr(scheduler, "submit", noting)
    monkeypatch.setattr(Context, "decode", held)
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(busy)
        assert started.wait(60)
        newcomer()
        other.result()
    assert len(batches) > 20, "The test proves nothing"
    return steps[-1] - 3


@pytest.mark.parametrize("front", ["threads", "asyncio"])
@pytest.mark.parametrize("work", ["prompt", "embeddings", "replies"])
def test_a_short_request_goes_between(llm, batches, monkeypatch, front, work):
    def call(method, *arguments, **options):
        if front == "threads":
            return lambda: getattr(llm, method)(*arguments, **options)
        return lambda: asyncio.run(getattr(model, method)(*arguments, **options))

    model = AsyncLlama(llm)
    busy = {
        "prompt": call("create_completion", random_tokens(6000), max_tokens=1),
        "embeddings": call("embed", [f"This is text {n}" for n in range(200)]),
        "replies": lambda: llm.batch([[9]] * 2 * PLACES, max_tokens=15, logit_bias=VISIBLE),
    }[work]
    newcomer = call("create_completion", SHORT, max_tokens=1)
    assert steps_of_a_newcomer(llm, batches, monkeypatch, busy, newcomer) == 1


@pytest.mark.parametrize("count", [3, PLACES + 9])
def test_it_passes_any_number_of_long_prompts(llm, batches, count):
    for seed in range(count):
        submit(llm, random_tokens(1000, seed))
    step(llm, 3)
    assert steps_until_done(llm, submit(llm, SHORT), batches) == 1
    assert steps_until_done(llm, submit(llm, random_tokens(128, seed=99)), batches) <= 2 * 4


def test_encoders_take_turns_too(tmp_path, batches):
    llm = Llama(TinyBert().write(tmp_path / "bert.gguf"), device="cpu", embedding=True)
    scheduler, group = llm.core_model.runner.scheduler, Group()
    lengths = [30] * PLACES + [40]
    jobs = [EmbeddingJob([5] * n, Pooling.MEAN, [].append, is_indivisible=True) for n in lengths]
    for job in jobs[:-1]:
        job.group = group
        scheduler.submit(job)
    step(llm)
    scheduler.submit(jobs[-1])
    assert steps_until_done(llm, jobs[-1], batches) == 1


def test_a_flood_of_short_prompts_leaves_a_long_one_half(llm, batches):
    long = submit(llm, random_tokens(320))
    while not long.done:
        submit(llm, random_tokens(32, seed=len(batches) + 1))
        step(llm)
        assert len(batches) <= 2 * 10


def test_equal_prompts_run_one_after_another(llm, batches):
    jobs = [submit(llm, random_tokens(320, seed)) for seed in range(3)]
    assert [steps_until_done(llm, job, batches) for job in jobs] == [10] * 3


def test_turns_change_no_bit_and_repeat_no_row(llm, long_path, batches):
    prompts, logits = [random_tokens(n, seed=n) for n in (700, 300, 90, 5)], {}

    def keep(ids, scores):
        logits[len(ids)] = scores.copy()
        return scores

    jobs = []
    for prompt in prompts:
        jobs.append(submit(llm, prompt, logits_processor=keep))
        step(llm)
    llm.core_model.runner.scheduler.wait(jobs[0])
    assert list(logits) == [5, 90, 300, 700]
    assert rows_of(batches) == sum(logits)
    for prompt in prompts:
        assert_same_bits(logits[len(prompt)], logits_of(open_context(long_path), prompt)[-1])


def test_a_full_cache_costs_the_prompt_that_went_ahead_once(tiny_path, batches):
    llm = load_with_least_cache(tiny_path)
    jobs = [submit(llm, random_tokens(length, seed=length)) for length in (250, 200)]
    for job in jobs:
        llm.core_model.runner.scheduler.wait(job)
    assert sum(row[0] == jobs[0].sequence.id for rows in batches for row in rows) == 250
    assert rows_of(batches) < 250 + 2 * 200


def test_groups_share_the_places(llm, batches):
    groups = [Group(), Group()]
    jobs = [[submit(llm, [9], 3, groups[0]) for _ in range(4 * PLACES)]]
    step(llm)
    jobs.append([submit(llm, [8], 3, groups[1]) for _ in range(4 * PLACES)])
    step(llm, 12)
    first, second = (sum(job.done for job in each) for each in jobs)
    assert first - PLACES <= second == 4 * PLACES // 2
    assert max(map(len, batches)) == PLACES * 3 // 2
    assert len(batches[-1]) == PLACES


def test_a_newcomer_joins_beside_many_large_groups(llm, batches):
    for _ in range(6):
        group = Group()
        for _ in range(PLACES):
            submit(llm, [9], 99, group)
        step(llm)
    assert steps_until_done(llm, submit(llm, SHORT), batches) == 1


def test_single_requests_keep_their_order_and_their_limit(llm, batches):
    jobs = [submit(llm, [9], 2) for _ in range(3 * PLACES)]
    assert [steps_until_done(llm, job, batches) for job in jobs[::PLACES]] == [2, 2, 2]
    assert max(map(len, batches)) == PLACES


@pytest.mark.parametrize("followers", [PLACES - 1, 3 * PLACES])
def test_jobs_that_wait_for_a_prefix_hold_no_places(llm, batches, followers):
    prefix = random_tokens(640)
    jobs = [submit(llm, [*prefix, token]) for token in range(followers + 1)]
    step(llm, 2)
    assert steps_until_done(llm, submit(llm, SHORT), batches) == 1
    for job in jobs:
        llm.core_model.runner.scheduler.wait(job)
    assert rows_of(batches) == len(prefix) + len(jobs) + len(SHORT)


def test_they_keep_the_prefix_although_others_took_the_places(llm, batches):
    prefix = random_tokens(200)
    submit(llm, [7], 99)  # It has the default sequence.
    jobs = [submit(llm, [*prefix, token]) for token in range(3)]
    step(llm)
    group = Group()
    for _ in range(2 * PLACES):
        submit(llm, [9], 99, group)
    for job in jobs:
        llm.core_model.runner.scheduler.wait(job)
    assert sum(row[2] == 150 for rows in batches for row in rows) == 1


def test_a_long_prompt_goes_ahead_for_a_short_one_that_waits_for_it(llm, batches):
    system = random_tokens(128, seed=9)
    for prompt in (random_tokens(2000, 1), random_tokens(1000, 2), system + random_tokens(3000)):
        submit(llm, prompt)
    step(llm)
    assert steps_until_done(llm, submit(llm, system + SHORT), batches) <= 2 * 5


def test_followers_outlive_their_leader(llm):
    leader, follower = (submit(llm, [*random_tokens(300), token]) for token in range(2))
    step(llm, 2)
    leader.abandoned = True
    llm.core_model.runner.scheduler.wait(follower)
    assert follower.finish_reason == "length"


def test_paused_replies_that_come_back_do_not_swell_a_step(llm, batches):
    group = Group()
    jobs = [submit(llm, [9], 3, group) for _ in range(3 * PLACES)]
    for job in jobs:
        job.allowed = 1
    step(llm, 3)
    for job in jobs:
        job.allowed = 3
    newcomer = submit(llm, SHORT)
    step(llm, 1)
    assert len({row[0] for row in batches[-1]}) == admission.most_jobs_in_a_step()
    assert newcomer.done


def test_a_call_holds_few_jobs(llm):
    made, ended = [], []

    def jobs():
        for _ in range(5 * PLACES):
            assert len(made) - len(ended) < PLACES
            made.append(None)
            yield llm.core_model.runner.reply_job(Request([9], 1))

    Call(llm.core_model.scheduler, jobs(), list, ended.append).run()
    assert len(ended) == 5 * PLACES
