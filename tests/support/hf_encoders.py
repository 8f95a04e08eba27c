"""Rows for the encoders that are more than BERT. Their prompts are longer than their windows."""

from dataclasses import replace

from support.hf_family import Family, decoder, rope, wrapped

_BY_LAYER = {"full_attention": rope(50_000.0), "sliding_attention": rope(700.0)}
_MODERN_BERT = Family(
    "modern-bert",
    "ModernBertModel",
    {
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_hidden_layers": 4,
        "num_attention_heads": 2,
        "max_position_embeddings": 512,
        "norm_eps": 1e-3,
        # Published configs have these two, and llama.cpp's converter reads them.
        "layer_norm_eps": 1e-3,
        "global_attn_every_n_layers": 3,
        "local_attention": 40,
        "rope_parameters": _BY_LAYER,
        "cls_token_id": 0,
        "sep_token_id": 2,
    },
    gives="states",
)
_GEMMA = {"head_dim": 32, "rope_parameters": _BY_LAYER, "tie_word_embeddings": True}

ROWS = {
    "gemma-embedding": replace(
        decoder(
            "gemma-embedding",
            "Gemma3TextModel",
            _GEMMA,
            num_hidden_layers=6,
            query_pre_attn_scalar=32,
            sliding_window=40,
            use_bidirectional_attention=True,
        ),
        gives="states",
        release=("hf_encoder_releases.add_mean_pooling",),
        is_quick=False,
    ),
    "gemma-embedding2": replace(
        wrapped(
            decoder(
                "gemma-embedding2",
                "",
                _GEMMA,
                num_hidden_layers=3,
                sliding_window=20,
                global_head_dim=64,
                hidden_size_per_layer_input=32,
                embedding_dim=96,
                pad_token_id=0,
            ),
            "EmbeddingGemma2Model",
        ),
        gives="states",
        gains={"q_norm.weight": 0.25},  # Its attention has no scale of its own.
        release=("hf_encoder_releases.add_mean_pooling",),
    ),
    "modern-bert": _MODERN_BERT,
    "modern-bert-reranker": replace(
        _MODERN_BERT.varied(
            num_hidden_layers=6, num_labels=1, classifier_pooling="mean", hidden_activation="silu"
        ),
        model_class="ModernBertForSequenceClassification",
        gives="scores",
        is_quick=False,
    ),
    "nomic-bert-moe": Family(
        "nomic-bert-moe",
        "NomicBertModel",
        {
            "hidden_size": 64,
            "intermediate_size": 96,
            "num_hidden_layers": 2,
            "num_attention_heads": 2,
            "layer_norm_eps": 1e-3,
        },
        gives="states",
        release=("hf_encoder_releases.add_experts",),
        is_quick=False,
    ),
}
# As it is published. The row lacks its Dense modules, which llama.cpp converts only on request.
WHOLE_EMBEDDING_GEMMA = replace(
    ROWS["gemma-embedding"], release=("hf_encoder_releases.add_gemmas_modules",)
)
