"""Lets a test steer a server's workers, through files in the folder that SERVER_TEST_HOOKS names.

hold-PID   that worker stops after so many steps, writes `held-PID`, and waits for this to go
hold       every worker does so
die        every worker kills itself after so many steps
script     the bytes that every reply consists of
batches    gains a line for each step, with the sequence of each row
no-cache   the KV cache is as small as the engine allows
no-memory  a model would have to be streamed from its file
dawdle     a task with the stop string "dawdle" writes `held-ID`, and is prepared once this goes
stick      likewise for "stick", but as native code does: without seeing that its client has left
"""

import os
import signal
import sys
import time
from pathlib import Path


def install(folder):
    import dataclasses
    import functools

    import surefoot.model.configuring
    import surefoot.native.forecast
    from surefoot.grammar.abandonment import stop_if_abandoned
    from surefoot.native.context import Context, ContextSettings
    from surefoot.scheduler.sampling.sampler import TokenSampler

    decode, choose, forecast = (
        Context.decode,
        TokenSampler.choose,
        surefoot.native.forecast.forecast,
    )
    steps = {}

    def is_due(file):
        try:
            count = int(file.read_text())
        except FileNotFoundError:
            steps.pop(file, None)
            return False
        steps[file] = steps.get(file, 0) + 1
        return steps[file] > count

    def steered_decode(context, rows):
        if is_due(folder / "die"):
            os.kill(os.getpid(), signal.SIGKILL)
        for hold in filter(is_due, [folder / "hold", folder / f"hold-{os.getpid()}"]):
            (folder / f"held-{os.getpid()}").touch()
            while is_due(hold):
                time.sleep(0.01)
        outputs = decode(context, rows)
        if (folder / "batches").exists():
            with (folder / "batches").open("a") as log:
                print(*(row[0] for row in rows), file=log)
        return outputs

    def scripted_choose(sampler, logits):
        if not (folder / "script").exists():
            return choose(sampler, logits)
        request = sampler._request
        script = [*(folder / "script").read_bytes(), max(request.end_tokens)]
        return script[len(request.delivered)]

    def gloomy_forecast(*arguments):
        plan = forecast(*arguments)
        if not (folder / "no-memory").exists():
            return plan
        devices = [dataclasses.replace(each, streamed_bytes=1) for each in plan.devices]
        return dataclasses.replace(plan, devices=devices)

    Context.decode, TokenSampler.choose = steered_decode, scripted_choose
    surefoot.native.forecast.forecast = gloomy_forecast
    if (folder / "no-cache").exists():
        surefoot.model.configuring.ContextSettings = functools.partial(
            ContextSettings, cache_bytes=1
        )

    from surefoot.server.worker import preparing

    def slow_prepare(llm, order, prepare=preparing.prepare):
        options = getattr(order.task, "options", None)
        for name in {"dawdle", "stick"} & set(getattr(options, "stop", None) or ()):
            (folder / f"held-{order.id}").touch()
            while (folder / name).exists():
                time.sleep(0.01)
                if name == "dawdle":
                    stop_if_abandoned()
        return prepare(llm, order)

    preparing.prepare = slow_prepare


if "surefoot.server.worker" in sys.orig_argv:
    install(Path(os.environ["SERVER_TEST_HOOKS"]))
