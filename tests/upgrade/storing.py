"""`python storing.py FOLDER`, run with the last release: stores all that a user can."""

import json
import pickle
import sys
import warnings
from pathlib import Path

import surefoot
from surefoot import Llama, LlamaGrammar, llama_chat_format
from surefoot.llama_speculative import LlamaPromptLookupDecoding

PROMPT = list(range(40, 80))
HI = [{"role": "user", "content": "Hi"}]
SAMPLED = {"max_tokens": 12, "temperature": 0.8, "seed": 1}
SCHEMA = {"properties": {"a": {"enum": ["x", "y"]}}, "required": ["a"], "type": "object"}
# They did nothing, and are refused now.
IDLE_OPTIONS = [{"rope_scaling_type": 2}, {"yarn_orig_ctx": 64, "kv_overrides": {"a.b": 1}}]
TEMPLATE = "{% for m in messages %}[{{ m.content }}]{% endfor %}"


def public_objects(model):
    formatter = llama_chat_format.Jinja2ChatFormatter(TEMPLATE, "</s>", "<s>")
    llm = Llama(
        model,
        seed=7,
        rope_freq_scale=0.5,
        kv_overrides={"general.name": "mine"},
        chat_handler=formatter.to_chat_handler(),
        draft_model=LlamaPromptLookupDecoding(3, 4),
    )
    return {
        "llm": llm,
        "tokenizer": llm.tokenizer(),
        "formatted": formatter(messages=HI),
        "named": llama_chat_format.get_chat_completion_handler("chatml"),
        "gbnf": LlamaGrammar.from_string('root ::= "yes" | "no"'),
        "schema": LlamaGrammar.from_json_schema(SCHEMA),
        "processors": surefoot.LogitsProcessorList([surefoot.MinTokensLogitsProcessor(3, 2)]),
        "criteria": surefoot.StoppingCriteriaList(),
        "error": surefoot.errors.ContextOverflowError("Too long"),
    }


def load_options(folder):
    adapted = {"lora_path": folder / "adapter.gguf", "lora_scale": 0.3}
    return {"f16": {}, "q8_0": {"type_k": 8, "type_v": 8}, "lora": adapted}


def main(folder):
    model = folder / "model.gguf"
    (folder / "objects.pickle").write_bytes(pickle.dumps(public_objects(model)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        idle = [Llama(model, **options) for options in IDLE_OPTIONS]
    (folder / "idle.pickle").write_bytes(pickle.dumps(idle))
    for name, options in load_options(folder).items():
        with Llama(model, **options) as llm:
            llm.set_cache(surefoot.LlamaDiskCache(folder / name))
            llm(PROMPT, max_tokens=1)
            llm.reset()
            llm.set_cache(cache := surefoot.LlamaRAMCache())
            llm(PROMPT, max_tokens=1)
            (folder / f"{name}.pickle").write_bytes(pickle.dumps((llm.save_state(), cache)))
    with Llama(folder / "checkpoint") as llm:
        llm.eval(PROMPT)
        facts = {"version": surefoot.__version__, "converted": llm.model_path}
        (folder / "facts.json").write_text(json.dumps(facts | {"logits": llm.scores[-1].tolist()}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
