"""Embedding texts with a sentence-transformer model in ONNX format. No code from the model is run."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmx.errors import KmxError
from kmx.text.cache import load_or_compute
from kmx.text.model_files import POOLING_FILE, SETTINGS_FILE, TOKENIZER_FILE, locate_model, validate_installation

type Embeddings = NDArray[np.float32]

_DEFAULT_MAX_TOKENS = 256
_MAX_CHARACTERS_PER_TOKEN = 50
_BATCH_TOKENS = 1024
_MIN_CACHED_TEXTS = 500
_PROBE_TEXT, _PROBE_LENGTH = "The quick brown fox jumps over the lazy dog.", 8


class TextEmbedder:
    """The embedding model `name`: a resolved directory or a repository on the Hub."""

    def __init__(self, name: str) -> None:
        validate_installation()
        import onnxruntime
        from tokenizers import Tokenizer, Truncation

        self.name = name
        self._directory, self._graph_path = locate_model(name)
        with self._translate_errors():
            self._pooling = _read_settings(self._directory / POOLING_FILE)
            settings = _read_settings(self._directory / SETTINGS_FILE)
            self._max_tokens = int(settings.get("max_seq_length") or _DEFAULT_MAX_TOKENS)
            tokenizer = Tokenizer.from_file(str(self._directory / TOKENIZER_FILE))
            tokenizer.padding, tokenizer.truncation = None, Truncation(self._max_tokens)
            self._tokenizer = tokenizer.compile()
            options = onnxruntime.SessionOptions()
            options.log_severity_level = 4
            # Idle threads would otherwise spin, and slow the clustering that follows.
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
            self._session = onnxruntime.InferenceSession(self._graph_path, options, ["CPUExecutionProvider"])

    @cached_property
    def _probe(self) -> Embeddings:
        with self._translate_errors():
            return self._embed_batch(np.array([self._tokenizer.encode(_PROBE_TEXT).ids]))[0]

    @property
    def dimension(self) -> int:
        return len(self._probe)

    @property
    def fingerprint(self) -> list[float]:
        """The first components of a fixed sentence's embedding, which identify the model wherever it is stored."""
        return self._probe[:_PROBE_LENGTH].astype(float).round(5).tolist()

    def embed_texts(self, texts: Sequence[str]) -> Embeddings:
        """Return a unit vector for each of `texts`; NaN for one without a token."""
        if len(texts) < _MIN_CACHED_TEXTS:
            return self.compute_embeddings(texts)
        with self._graph_path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
        digest.update((self._directory / TOKENIZER_FILE).read_bytes())
        digest.update(json.dumps([self.fingerprint, self._max_tokens, texts]).encode())
        return load_or_compute(digest.hexdigest(), lambda: self.compute_embeddings(texts))

    def compute_embeddings(self, texts: Sequence[str]) -> Embeddings:
        """Embed `texts` without the cache."""
        embeddings = np.full((len(texts), self.dimension), np.nan, np.float32)
        max_characters = _MAX_CHARACTERS_PER_TOKEN * self._max_tokens
        with self._translate_errors():
            tokens = [np.array(self._tokenizer.encode(text[:max_characters]).ids, np.int32) for text in texts]
            lengths = np.fromiter(map(len, tokens), np.int64, len(tokens))
            # Texts of equal length need no padding, so that no embedding depends on the other texts.
            for length in np.unique(lengths[lengths > 0]):
                rows, batch_size = np.flatnonzero(lengths == length), max(1, _BATCH_TOKENS // length)
                for batch in np.split(rows, range(batch_size, len(rows), batch_size)):
                    embeddings[batch] = self._embed_batch(np.array([tokens[row] for row in batch]))
        return embeddings

    def _embed_batch(self, ids: NDArray[np.integer]) -> Embeddings:
        """Embed the token `ids`, of shape (n_texts, n_tokens)."""
        ids = ids.astype(np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        names = [output.name for output in self._session.get_outputs()]
        output_name = "sentence_embedding" if "sentence_embedding" in names else names[0]
        feed = {node.name: inputs[node.name] for node in self._session.get_inputs() if node.name in inputs}
        states = self._session.run([output_name], feed)[0].astype(np.float32, copy=False)
        vectors = states if states.ndim == 2 else self._pool_tokens(states)
        return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12))

    def _pool_tokens(self, states: Embeddings) -> Embeddings:
        """Reduce `states`, of shape (n_texts, n_tokens, dimension), as the model's pooling file specifies."""

        def uses_mode(name: str, key: str) -> bool:
            return bool(self._pooling.get(f"pooling_mode_{key}") or self._pooling.get("pooling_mode") == name)

        if uses_mode("cls", "cls_token"):
            return states[:, 0]
        if uses_mode("lasttoken", "lasttoken"):
            return states[:, -1]
        return np.asarray(states.max(axis=1) if uses_mode("max", "max_tokens") else states.mean(axis=1))

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            # ONNX Runtime's and the tokenizer's errors derive directly from Exception.
            problem = f"Cannot run the embedding model {self.name!r}: {str(error).strip().rstrip('.')}."
            raise KmxError(problem, "Give --embedding-model a complete sentence embedding model.") from error


def _read_settings(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path.is_file() else {}
