"""Where a choice stands in a conversation, with published templates."""

import pytest

from chat.chat_models import FAMILIES, HI, load, template_of, text_of


@pytest.mark.full
@pytest.mark.parametrize("begun", ["", "It is "])
@pytest.mark.parametrize(
    ("family", "opening"),
    [
        ("llama3", "assistant<|end_header_id|>\n\n"),
        ("qwen3.5", "assistant\n<think>\n\n</think>\n\n"),
        ("gpt-oss", "assistant<|channel|>final<|message|>"),
    ],
)
def test_a_choice_is_the_answer_and_not_a_thought(tmp_path, family, opening, begun):
    llm = load(tmp_path, template_of(family), *FAMILIES[family][1:])
    scores = llm.score([*HI, {"role": "assistant", "content": begun}] if begun else HI, ["12"])
    assert text_of(llm, llm.eval_tokens).endswith(opening + begun)
    assert scores == llm.score(llm.eval_tokens, [list(b"12")])
