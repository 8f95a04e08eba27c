"""The built-in formats, under the names of llama-cpp-python's functions."""

from surefoot.chat.templates.named_formats import NAMED_FORMATS

format_alpaca = NAMED_FORMATS["alpaca"]
format_baichuan = NAMED_FORMATS["baichuan"]
format_baichuan2 = NAMED_FORMATS["baichuan-2"]
format_chatglm3 = NAMED_FORMATS["chatglm3"]
format_chatml = NAMED_FORMATS["chatml"]
format_gemma = NAMED_FORMATS["gemma"]
format_intel = NAMED_FORMATS["intel"]
format_llama2 = NAMED_FORMATS["llama-2"]
format_llama3 = NAMED_FORMATS["llama-3"]
format_mistral_instruct = NAMED_FORMATS["mistral-instruct"]
format_mistrallite = NAMED_FORMATS["mistrallite"]
format_oasst_llama = NAMED_FORMATS["oasst_llama"]
format_open_orca = NAMED_FORMATS["open-orca"]
format_openbuddy = NAMED_FORMATS["openbuddy"]
format_openchat = NAMED_FORMATS["openchat"]
format_phind = NAMED_FORMATS["phind"]
format_pygmalion = NAMED_FORMATS["pygmalion"]
format_qwen = NAMED_FORMATS["qwen"]
format_redpajama_incite = NAMED_FORMATS["redpajama-incite"]
format_saiga = NAMED_FORMATS["saiga"]
format_snoozy = NAMED_FORMATS["snoozy"]
format_zephyr = NAMED_FORMATS["zephyr"]

__all__ = [name for name in dir() if name.startswith("format_")]
