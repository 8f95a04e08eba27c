"""`surefoot run` with a prompt."""

import re

from cli_models import GREEDY, as_printed, chat_reply, continuation
from cli_process import surefoot

from support.commands import run_command
from support.scheduling import record_batches
from support.tiny_gguf import SMALL, TinyModel
from surefoot import Llama
from surefoot.chat.parsing.deltas import Content, Reasoning
from surefoot.cli.reply import Reply
from surefoot.model.events import Finish
from surefoot.scheduler.speculation.costs import MeasuredCosts


def test_only_the_reply_goes_to_stdout(cli_model, cli_llm):
    result = surefoot("run", cli_model, "Hello", *GREEDY, "--device", "cpu")
    assert result.output == as_printed(chat_reply(cli_llm, "Hello"))
    cut, speed = result.stderr.splitlines()
    assert cut == "surefoot: warning: The reply was cut off at the length limit, --max-tokens 8"
    assert re.fullmatch(
        r"prompt: \d+ tokens, [\d.]+ tokens/s \| generation: 8 tokens, [\d.]+ tokens/s", speed
    )


def test_tokens_are_counted_not_chunks(cli_model, cli_llm):
    chunks = list(cli_llm("The sky", temperature=0, max_tokens=100, stream=True))
    assert len(chunks) < 100
    result = surefoot("run", cli_model, "The sky", "--raw", "--temp", 0, "-n", 100)
    assert f"prompt: {len(cli_llm.tokenize('The sky'))} tokens," in result.stderr
    assert "generation: 100 tokens," in result.stderr


def test_flags_and_operands_mix_in_any_order(cli_model, cli_llm):
    words = ["--temp=0", cli_model, "-n8", "Hello", "-t", 1, "there", "--no-mmap", "--", "-n", "--"]
    assert surefoot("run", *words).output == as_printed(chat_reply(cli_llm, "Hello there -n --"))


def test_every_sampling_flag_reaches_the_sampler(cli_model):
    options = {
        "temperature": 1.5,
        "top_k": 30,
        "top_p": 0.85,
        "min_p": 0.15,
        "repeat_penalty": 1.2,
        "frequency_penalty": 0.3,
        "presence_penalty": -0.4,
        "max_tokens": 200,
    }
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    with Llama(cli_model, seed=7, device="cpu") as llm:
        expected = chat_reply(llm, "Hello", system="Be brief.", **options)
    result = surefoot("run", cli_model, "Hello", "--system", "Be brief.", "--seed", 7, *flags)
    assert result.output == as_printed(expected)


def test_any_stop_string_ends_the_reply_and_quiet_is_silent(cli_model, cli_llm):
    whole = chat_reply(cli_llm, "Hello", max_tokens=40)
    stop = re.findall("[a-z]{2}", whole)[-1]
    flags = ["--temp", 0, "--stop", stop, "--stop", "never said", "-q", "--device", "cpu"]
    result = surefoot("run", cli_model, "Hello", *flags)
    assert result.output == as_printed(whole.partition(stop)[0])
    assert result.stderr == ""


def test_raw_and_a_model_without_a_template_continue_the_text(cli_model, cli_base_model, cli_llm):
    expected = as_printed(continuation(cli_llm, "The sky"))
    assert surefoot("run", cli_model, "The sky", "--raw", *GREEDY).output == expected
    assert surefoot("run", cli_base_model, "The sky", *GREEDY).output == expected


def test_in_plain_text_the_system_message_comes_first(cli_model, cli_base_model, cli_llm):
    expected = as_printed(continuation(cli_llm, "Be brief\n\nThe sky"))
    assert expected != as_printed(continuation(cli_llm, "The sky"))
    for words in ([cli_model, "--raw"], [cli_base_model]):
        assert run_command("run", *words, "The sky", "-sys", "Be brief", *GREEDY).output == expected


def test_sampling_flags_that_are_left_out_take_the_files_values(tmp_path):
    def reply(*flags):
        return run_command("run", path, "Hello", "--seed", 1, "-n", 30, *flags).output

    model = TinyModel("F32", SMALL, metadata={"general.sampling.top_k": 1})
    path = model.write(tmp_path / "model.gguf")
    assert reply("--temp", 50) == reply("--temp", 0) != reply("--temp", 50, "--top-k", 40)


def test_a_chat_has_the_temperature_that_the_help_states(tiny_path):
    def reply(*flags):
        return run_command("run", tiny_path, "Hello", "--seed", 1, "-n", 30, *flags).output

    assert reply() == reply("--temp", 0.8) != reply("--temp", 0.2)


def test_chat_format_gives_a_template_to_a_model_without_one(cli_base_model, cli_llm):
    options = ("--chat-format", "chatml", "--system", "Be brief", *GREEDY)
    result = surefoot("run", cli_base_model, "Hello", *options)
    assert result.output == as_printed(chat_reply(cli_llm, "Hello", system="Be brief"))


def test_verbose_and_a_reply_that_fills_the_context(cli_model):
    result = surefoot("run", cli_model, "Hello", "-c", 256, "-t", 1, "-v", "--device", "cpu")
    assert result.status == 0
    assert re.search(r"^cpu \([\w-]+\): layers 0-1", result.stderr, re.MULTILINE)
    assert "1 thread, a context of 256 tokens" in result.stderr
    assert "cut off at the length limit, the context of 256 tokens" in result.stderr


def test_a_warning_is_one_line_that_names_the_flag(cli_model):
    result = surefoot("run", cli_model, "Hello", "-c", 2**17, "-q", "--device", "cpu", *GREEDY)
    assert result.status == 0
    assert result.stderr.startswith("surefoot: warning: --ctx-size=131072 is more than")
    assert len(result.stderr.splitlines()) == 2  # The other is the length limit's.


def test_characters_that_stdout_cannot_encode_are_replaced(cli_model):
    hot = ["--temp", 50, "--top-k", 0, "--seed", 1, "-n", 200]
    whole = surefoot("run", cli_model, "Hello", *hot).output
    assert not whole.isascii()
    narrow = surefoot("run", cli_model, "Hello", *hot, PYTHONIOENCODING="ascii").output
    assert narrow == whole.encode("ascii", "replace").decode()


def test_a_top_k_of_minus_one_keeps_all(cli_model):
    hot = [cli_model, "Hello", "--temp", 50, "--seed", 1, "-n", 30, "--top-k"]
    assert surefoot("run", *hot, -1).output == surefoot("run", *hot, 0).output


def test_reasoning_goes_to_stderr(llm, capsys):
    events = [Reasoning("Hm"), Reasoning("m."), Content("Yes"), Finish("stop", 1, 3)]
    reply = Reply(llm.core_model)
    reply.stream(event for event in events)
    assert (reply.text, *capsys.readouterr()) == ("Yes", "Yes\n", "Hmm.\n")


def test_guesses_can_be_turned_off_or_come_from_a_draft(cli_model, monkeypatch):
    """A greedy reply of this model soon runs into a loop."""
    monkeypatch.setattr(MeasuredCosts, "learn", lambda *_: None)
    batches, replies, rows = record_batches(monkeypatch), set(), []
    for flags in [], ["--no-speculate"], ["--no-speculate", "-md", cli_model]:
        batches.clear()
        replies.add(run_command("run", cli_model, "a", "--raw", "--temp=0", "-n99", *flags).output)
        rows.append(max(map(len, batches[1:])))
    assert len(replies) == 1
    assert [count > 1 for count in rows] == [True, False, True]
    assert "small.gguf" in run_command("run", cli_model, "a", "--draft-model", "small.gguf").error
