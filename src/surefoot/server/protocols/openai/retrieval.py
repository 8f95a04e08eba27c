"""Embeddings and reranking."""

import base64

from surefoot.server.catalog.entry import Entry
from surefoot.server.protocols.bodies import Json
from surefoot.server.protocols.openai.bodies import EmbeddingBody, RerankBody
from surefoot.server.protocols.vectors import shaped
from surefoot.server.supervision.pool import Pool
from surefoot.server.tasks import Embed, Rank


async def embeddings(pool: Pool, entry: Entry, body: EmbeddingBody) -> Json:
    vectors, token_count = await pool.answer(entry, Embed(body.input, body.truncate))
    encoded = [
        base64.b64encode(vector.astype("<f4").tobytes()).decode()
        if body.encoding_format == "base64"
        else vector.tolist()
        for vector in shaped(vectors, body.dimensions, normalize=body.normalize)
    ]
    data = [{"object": "embedding", "embedding": v, "index": i} for i, v in enumerate(encoded)]
    return {"object": "list", "data": data} | _summary(body.model or entry.name, token_count)


async def rerank(pool: Pool, entry: Entry, body: RerankBody) -> Json:
    """OpenAI has no such route. This is the shape that Jina, Cohere and llama.cpp share."""
    task = Rank(body.query, body.documents, body.truncate, body.max_tokens_per_doc)
    scores, token_count = await pool.answer(entry, task)
    results = []
    for index in sorted(range(len(scores)), key=lambda at: -scores[at])[: body.top_n]:
        document = {"document": {"text": body.documents[index]}} if body.return_documents else {}
        results.append({"index": index, "relevance_score": float(scores[index]), **document})
    return {"object": "list", "results": results} | _summary(body.model or entry.name, token_count)


def _summary(model: str, token_count: int) -> Json:
    return {"model": model, "usage": {"prompt_tokens": token_count, "total_tokens": token_count}}
