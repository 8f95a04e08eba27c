"""Embeddings and reranking."""

import base64

from surefoot.model.requests import EmbedRequest, RankRequest
from surefoot.server.catalog.entry import Entry
from surefoot.server.protocols.bodies import Json
from surefoot.server.protocols.openai.bodies import EmbeddingBody, RerankBody
from surefoot.server.protocols.vectors import shaped
from surefoot.server.supervision.pool import Pool
from surefoot.server.tasks import Rank
from surefoot.shapes.responses import embedding_response, list_response


async def embeddings(pool: Pool, entry: Entry, body: EmbeddingBody) -> Json:
    task = EmbedRequest(body.input, body.truncate, lora=body.lora, prompt_name=body.prompt_name)
    vectors, token_count = await pool.answer(entry, task, body.keep_alive)
    encoded = [
        base64.b64encode(vector.astype("<f4").tobytes()).decode()
        if body.encoding_format == "base64"
        else vector.tolist()
        for vector in shaped(vectors, body.dimensions, normalize=body.normalize)
    ]
    return embedding_response(encoded, body.model or entry.name, token_count)


async def rerank(pool: Pool, entry: Entry, body: RerankBody) -> Json:
    """OpenAI has no such route. This is the shape that Jina, Cohere and llama.cpp share."""
    request = RankRequest(
        body.query, body.documents, body.truncate, body.max_tokens_per_doc, body.lora
    )
    task = Rank(request, as_probabilities=not body.raw_scores)
    scores, token_count = await pool.answer(entry, task, body.keep_alive)
    results = []
    for index in sorted(range(len(scores)), key=lambda at: -scores[at])[: body.top_n]:
        document = {"document": {"text": body.documents[index]}} if body.return_documents else {}
        results.append({"index": index, "relevance_score": scores[index], **document})
    return list_response("results", results, body.model or entry.name, token_count)
