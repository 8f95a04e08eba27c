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

encodings       gains a line for each tile that a tower begins
hold-encoding   as `hold`, but counts a tower's layers
tower-bytes     the memory that a tower is said to take
no-pixels       only one request with pictures has room
slow-projector  a projector is fetched once this goes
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

    def hold_at(*files):
        for hold in filter(is_due, files):
            (folder / f"held-{os.getpid()}").touch()
            while is_due(hold):
                time.sleep(0.01)

    def steered_decode(context, rows, images=()):
        if is_due(folder / "die"):
            os.kill(os.getpid(), signal.SIGKILL)
        hold_at(folder / "hold", folder / f"hold-{os.getpid()}")
        outputs = decode(context, rows, images)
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
    steer_pictures(folder, hold_at)


def steer_pictures(folder, hold_at):
    from surefoot.model.model import Model
    from surefoot.native.tower import Tower
    from surefoot.server.worker import pictures
    from surefoot.store.projectors import Projector

    def logged_begin(tower, pixels, begin=Tower.begin):
        if (folder / "encodings").exists():
            with (folder / "encodings").open("a") as log:
                print(*pixels.shape, file=log)
        begin(tower, pixels)

    def held_advance(tower, advance=Tower.advance):
        hold_at(folder / "hold-encoding")
        return advance(tower)

    def stated_bytes(model, tower_bytes=Model.tower_bytes):
        try:
            return int((folder / "tower-bytes").read_text())
        except FileNotFoundError:
            return tower_bytes(model)

    def slow_path(projector, path=Projector.path, **options):
        while (folder / "slow-projector").exists():
            time.sleep(0.01)
        return path(projector, **options)

    Tower.begin, Tower.advance = logged_begin, held_advance
    Model.tower_bytes, Projector.path = stated_bytes, slow_path
    if (folder / "no-pixels").exists():
        pictures.MOST_PIXEL_BYTES = 0


if "surefoot.server.worker" in sys.orig_argv:
    install(Path(os.environ["SERVER_TEST_HOOKS"]))
