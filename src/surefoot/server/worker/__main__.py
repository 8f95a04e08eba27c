"""`python -m surefoot.server.worker NAME LOG_LEVEL`, which only the server runs."""

import os
import signal
import sys

from surefoot.errors import DeviceError, ModelFileError
from surefoot.native.allocator import keep_freed_blocks_below
from surefoot.server.log import start_logging
from surefoot.server.worker import loading, memory
from surefoot.server.worker.channel import Channel
from surefoot.server.worker.loop import Loop
from surefoot.server.worker.messages import Load, portable

# A step gives up the GIL for each native call, and waits this long for it while a prompt is made.
_SWITCH_SECONDS = 0.0005
# The most that glibc allows, so that a step's logits reuse the pages of the last step's.
_LARGE_BYTES = 32 << 20


def main(name: str, log_level: str) -> None:
    # A terminal or a service manager signals every process, but the server must drain first.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    keep_freed_blocks_below(_LARGE_BYTES)
    sys.setswitchinterval(_SWITCH_SECONDS)
    start_logging(log_level, f"{name}: ")

    channel = Channel()
    try:
        order = _order_to_load(channel)
        model = loading.load(order.path, order.settings)
        allowance = memory.Allowance(model, order.settings, channel)
    except Exception as error:
        channel.send(portable(error))
        return
    try:
        Loop(model, channel, allowance).run()
    except (DeviceError, ModelFileError) as error:
        channel.send(portable(error))


def _order_to_load(channel: Channel) -> Load:
    while True:
        order = channel.inbox.get()
        assert isinstance(order, Load)
        if not order.only_plans:
            return order
        channel.send(memory.needs_of(order.path, order.settings))


if __name__ == "__main__":
    main(*sys.argv[1:])
    os._exit(1)  # Freeing what a failed GPU holds may never return.
