"""The formats that `chat_format` names."""

import pytest
from chat_models import EOS, HI, OSLO, TOOLS, calling, result, text_of, user

from support.peer import in_peer
from surefoot.chat.templates.named_formats import NAMED_FORMATS
from surefoot.errors import ChatTemplateError

SYSTEM = {"role": "system", "content": "Be {brief}."}
TURNS = [user(" One {} "), {"role": "assistant", "content": " Two\n"}, user("Three")]
CONVERSATIONS = {"question": HI, "turns": TURNS, "system": [SYSTEM, *TURNS]}

FOR_TOOLS = {"chatml-function-calling", "functionary", "functionary-v1", "functionary-v2"}
FOR_PICTURES = {"llava-1-5", "qwen2.5-vl"}  # The peer has them only as handlers.

# Where llama-cpp-python drops messages or garbles the format, this is the prompt for "system".
CORRECTED = {
    "llama-2": "[INST] <<SYS>>\nBe {brief}.\n<</SYS>>\n\n One {}  [/INST]  Two\n </s><s>"
    "[INST] Three [/INST]",
    "alpaca": "Be {brief}.\n\n### Instruction:  One {} \n\n### Response:  Two\n</s>"
    "### Instruction: Three\n\n### Response:",
    "intel": "### System:\nBe {brief}.\n### User:\n One {} \n### Assistant:\n Two\n\n"
    "### User:\nThree\n### Assistant:\n",
    "open-orca": "Be {brief}.<|end_of_turn|>\nUser:  One {} <|end_of_turn|>\n"
    "Assistant:  Two\n<|end_of_turn|>\nUser: Three<|end_of_turn|>\nAssistant:",
    "saiga": "<s>system\nBe {brief}.</s><s>user\n One {} </s><s>bot\n Two\n</s>"
    "<s>user\nThree</s><s>bot",
}
PEER_DROPS_SYSTEM = {"mistral-instruct", "gemma", "vicuna", "openbuddy", "phind"}


def planned(llm, name, messages, **options):
    plan = llm.core_model.prompter.plan(messages, chat_format=name, **options)
    return text_of(llm, plan.prompt), list(plan.stop)


@pytest.mark.parametrize("name", NAMED_FORMATS)
def test_every_format_keeps_every_message_and_can_show_tools(llm, name):
    later = {"role": "system", "content": "Be kind."}
    messages = [SYSTEM, *TURNS, calling(OSLO), result("Sleet"), later, user("Four")]
    prompt, _ = planned(llm, name, messages, tools=TOOLS)
    said = [message["content"] for message in messages] + ["Oslo", "Get the weather"]
    assert [text for text in said if text not in prompt] == []


@pytest.mark.parametrize("name", CORRECTED)
def test_corrected_formats(llm, name):
    assert planned(llm, name, CONVERSATIONS["system"])[0] == CORRECTED[name]


def test_a_role_that_a_format_lacks_is_refused(llm):
    with pytest.raises(ChatTemplateError, match="'narrator'"):
        planned(llm, "vicuna", [{"role": "narrator", "content": "Later."}])


def peers_prompts(_, names, conversations):
    from llama_cpp.llama_chat_format import get_chat_completion_handler

    class Listener:
        verbose = False

        def tokenize(self, text, **_):
            self.prompt = text.decode()
            return [0]

        def create_completion(self, stop, **_):
            raise StopIteration((self.prompt, stop))

    found = {}
    for name in names:
        for title, messages in conversations.items():
            try:
                get_chat_completion_handler(name)(llama=Listener(), messages=messages)
            except StopIteration as heard:
                found[name, title] = heard.value
    return found


@pytest.mark.full
def test_prompts_and_stop_strings_are_those_of_the_peer(llm):
    names = sorted(NAMED_FORMATS.keys() - FOR_TOOLS - FOR_PICTURES)
    theirs = in_peer(peers_prompts, names, CONVERSATIONS)
    assert len(theirs) == len(names) * len(CONVERSATIONS)
    for (name, title), (prompt, stop) in theirs.items():
        our_prompt, our_stop = planned(llm, name, CONVERSATIONS[title])
        assert our_stop == (stop or [EOS]) or name == "open-orca", name
        if name in PEER_DROPS_SYSTEM and title == "system":
            assert SYSTEM["content"] not in prompt
        elif name not in CORRECTED or (name, title) == ("saiga", "question"):
            assert our_prompt == prompt, (name, title)
