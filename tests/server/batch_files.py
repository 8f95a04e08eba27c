"""Input for `surefoot batch`, and what should come of it."""

import json
import os
import subprocess

from server_process import BIAS, COMMAND, TIMEOUT_SECONDS

from support.replies import text_of


def body_of(number):
    messages = [{"role": "user", "content": f"Number {number}"}]
    return {
        "messages": messages,
        "seed": number,
        "temperature": 0.8,
        "max_tokens": 8,
        "logit_bias": BIAS,
    }


def line_of(number, **changes):
    body = body_of(number) | {"model": "gpt-4o-mini"}
    request = {"custom_id": f"r{number}", "method": "POST", "url": "/v1/chat/completions"}
    return json.dumps(request | {"body": body} | changes)


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def records_in(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def check_answers(path, library, count):
    """Each line was answered once, as the library answers it."""
    found = [(each["custom_id"], text_of(each["response"]["body"])) for each in records_in(path)]
    assert sorted(found) == sorted(
        (f"r{n}", text_of(library.create_chat_completion(**body_of(n)))) for n in range(count)
    )


def start_batch(*words, **variables):
    command = [*COMMAND, "batch", "--threads", "1", *map(str, words)]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | variables)


def run_batch(*words):
    """Gives the exit status and stderr."""
    with start_batch(*words) as process:
        try:
            stderr = process.communicate(timeout=TIMEOUT_SECONDS)[1]
        finally:
            process.kill()
    assert "Traceback" not in stderr
    return process.returncode, stderr
