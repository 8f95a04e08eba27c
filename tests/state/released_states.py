"""What version 0.1 stored, and the models that it stored it from.

`stored_by_0_1.json` has a case for each way in which that version identified a model. It holds the
headers of the case's files, a pickle of `save_state()` after `eval(TOKENS)`, and an SQL dump of a
`LlamaDiskCache` after a completion of `TOKENS`. All were written by 0.1 itself.
"""

import base64
import json
import os
import zlib
from pathlib import Path

import numpy as np

TOKENS = list(range(40, 52))
RECORD = Path(__file__).with_name("stored_by_0_1.json")


def unpacked(text):
    return zlib.decompress(base64.b64decode(text))


def cases():
    return json.loads(RECORD.read_text())


def write_files(case, folder):
    """Gives the keywords that load the model. Its weights are the same on every machine."""
    for name, file in case["files"].items():
        weights = (np.arange(file["weights"], dtype=np.int64) ** 2 * 7919 % 2003 - 1001) / 4096
        (folder / name).write_bytes(unpacked(file["header"]) + weights.astype("<f4").tobytes())
        os.truncate(folder / name, file["size"])
    options = case["options"]
    return options | {name: folder / options[name] for name in options if name.endswith("_path")}
