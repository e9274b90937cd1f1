"""Embedding sentences with the default model, against a script that runs the same ONNX model on padded batches of 32.
kmx's cache of embeddings is bypassed.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.embeddings import collect_sentences
from benchmarks.harness import Case, Comparison, UnavailableError, compare_with_peers, make_case
from kmx.errors import KmxError
from kmx.text.embedding import TextEmbedder
from kmx.text.model_files import DEFAULT_MODEL, TOKENIZER_FILE, locate_model

TITLE = "Embedding text"
_BATCH_SIZE = 32


def _embed_with_script(texts: list[str]) -> np.ndarray:
    import onnxruntime
    from tokenizers import Padding, Tokenizer

    directory, graph_path = locate_model(DEFAULT_MODEL)
    tokenizer = Tokenizer.from_file(str(directory / TOKENIZER_FILE))
    tokenizer.padding = Padding()
    compiled, session, blocks = tokenizer.compile(), onnxruntime.InferenceSession(graph_path), []
    for start in range(0, len(texts), _BATCH_SIZE):
        encodings = compiled.encode_batch(texts[start : start + _BATCH_SIZE])
        ids, mask = np.array([e.ids for e in encodings]), np.array([e.attention_mask for e in encodings])
        states = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0]
        blocks.append((states * mask[:, :, None]).sum(axis=1))
    X = np.vstack(blocks)
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def _compare_embedders(name: str, text_count: int) -> Comparison:
    try:
        TextEmbedder(DEFAULT_MODEL)
    except KmxError as error:
        raise UnavailableError(error.problem) from error
    texts = collect_sentences()[:text_count]
    peer = {"an ONNX Runtime script": partial(_embed_with_script, texts)}
    return compare_with_peers(
        name, lambda: TextEmbedder(DEFAULT_MODEL).compute_embeddings(texts), peer, partial(np.allclose, atol=1e-4)
    )


def list_cases() -> Iterator[Case]:
    for text_count in (100, 1000):
        name = f"embed {text_count:,} sentences"
        yield make_case(name, _compare_embedders, text_count)
