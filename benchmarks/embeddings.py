"""Unit-length float32 rows for the k-means benchmark: real sentence embeddings, and generated ones."""

import re
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from kmx.text.embedding import TextEmbedder
from kmx.text.model_files import DEFAULT_MODEL

SENTENCE_CACHE_PATH = user_cache_path("kmx") / "benchmark-sentences.npy"

_PACKAGES = ("scipy", "sklearn", "pandas", "matplotlib", "numpy", "numba")
_SENTENCE = re.compile(r'^\s*(?:# |""")?([A-Z][a-z]+(?:,? [A-Za-z-]+){3,11})\b', re.MULTILINE)
_N_SENTENCES = 20_000


def collect_sentences() -> list[str]:
    """Return short sentences from the docstrings and comments of installed libraries."""
    sentences = set()
    for package in _PACKAGES:
        for path in Path(find_spec(package).origin).parent.rglob("*.py"):
            sentences.update(_SENTENCE.findall(path.read_text(encoding="utf-8", errors="replace")))
    return np.random.RandomState(0).permutation(sorted(sentences))[:_N_SENTENCES].tolist()


def load_sentence_embeddings() -> np.ndarray:
    """Return all-MiniLM-L6-v2 embeddings of 20,000 sentences; the first call downloads the model and caches them."""
    if not SENTENCE_CACHE_PATH.exists():
        SENTENCE_CACHE_PATH.parent.mkdir(parents=True, exist_ok=True)
        np.save(SENTENCE_CACHE_PATH, TextEmbedder(DEFAULT_MODEL).embed_texts(collect_sentences()))
    return np.load(SENTENCE_CACHE_PATH)


def generate_embeddings(n_rows: int, n_columns: int, seed: int = 0) -> np.ndarray:
    """Generate `n_rows` unit vectors in overlapping topics of unequal size, with a power-law variance spectrum."""
    rng, n_topics = np.random.default_rng(seed), n_rows // 100
    sizes = rng.lognormal(size=n_topics)
    topics = rng.standard_normal((n_topics, n_columns), np.float32)
    X = topics[rng.choice(n_topics, n_rows, p=sizes / sizes.sum())]
    X += 1.5 * rng.standard_normal(X.shape, np.float32)
    X *= (np.arange(n_columns, dtype=np.float32) + 10) ** -0.5
    X = X @ np.linalg.qr(rng.standard_normal((n_columns, n_columns)))[0].astype(np.float32)
    return X / np.linalg.norm(X, axis=1, keepdims=True)
