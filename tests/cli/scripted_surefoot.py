"""The command, with a byte-level model made to say what is in the file that comes first.

At a zero byte there, the model waits until the file has gone.
"""

import sys
import time
from pathlib import Path

from surefoot.cli import main
from surefoot.scheduler.sampling.sampler import TokenSampler

script = Path(sys.argv[1])


def choose(sampler, _):
    request = sampler._request
    if not request.delivered:
        sampler.text = script.read_bytes()
    while len(request.delivered) == sampler.text.find(0) and script.exists():
        time.sleep(0.01)
    return [*sampler.text.replace(b"\0", b""), max(request.end_tokens)][len(request.delivered)]


TokenSampler.choose = choose
sys.exit(main(sys.argv[2:]))
