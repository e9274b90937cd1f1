"""Locating the files of an embedding model, in a directory or on the Hugging Face Hub."""

from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from kmx.errors import KmxError

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
TOKENIZER_FILE = "tokenizer.json"
POOLING_FILE = "1_Pooling/config.json"
SETTINGS_FILE = "sentence_bert_config.json"
_GRAPH_FILES = ("onnx/model.onnx", "model.onnx")
_MAX_METADATA_TIMEOUT_SECONDS = 300
_MODEL_REMEDY = (
    f"Give --embedding-model a model or a directory with {TOKENIZER_FILE} and {' or '.join(_GRAPH_FILES)}, "
    f"such as {DEFAULT_MODEL}."
)


def validate_installation() -> None:
    """Raise KmxError unless the packages of the `text` extra are installed."""
    if absent := [name for name in ("onnxruntime", "tokenizers", "huggingface_hub") if not find_spec(name)]:
        remedy = "Run `pip install onnxruntime tokenizers huggingface-hub`; onnxruntime may require Python 3.14."
        raise KmxError(f"Clustering text requires kmx's `text` extra; {absent[0]} is not installed.", remedy)


def resolve_model_name(name: str) -> str:
    """Return the absolute path of `name` if it is a directory, and otherwise `name`, a repository on the Hub."""
    path = Path(name).expanduser()
    if path.is_dir():
        return str(path.resolve())
    if path.exists() or path.is_absolute() or name.startswith("."):
        raise KmxError("This embedding model is not a directory.", _MODEL_REMEDY, path=path)
    return name


def locate_model(name: str) -> tuple[Path, Path]:
    """Return the directory and the ONNX file of the resolved model `name`, downloading them if necessary."""
    directory = Path(name) if Path(name).is_absolute() else _find_cached_model(name) or _download_model(name)
    graph_path = next((directory / file for file in _GRAPH_FILES if (directory / file).is_file()), None)
    if not graph_path or not (directory / TOKENIZER_FILE).is_file():
        absent = TOKENIZER_FILE if graph_path else "ONNX file"
        raise KmxError(f"Cannot find the {absent} of the embedding model {name!r}.", _MODEL_REMEDY)
    return directory, graph_path


def _find_cached_model(name: str) -> Path | None:
    """Return the cached directory of `name` without a network request, or None if it is incomplete."""
    from huggingface_hub import try_to_load_from_cache

    # An invalid name is reported by the download.
    with suppress(ValueError):
        if isinstance(path := try_to_load_from_cache(name, TOKENIZER_FILE), str):
            directory = Path(path).parent
            return directory if any((directory / file).is_file() for file in _GRAPH_FILES) else None
    return None


def _download_model(name: str) -> Path:
    from huggingface_hub import constants, hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    # A huge value of this environment variable overflows the socket's timeout.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_METADATA_TIMEOUT_SECONDS)
    try:
        directory = Path(hf_hub_download(name, TOKENIZER_FILE)).parent
        # The graph is last, because its presence marks the download as complete.
        for file in (POOLING_FILE, SETTINGS_FILE, *(f"{graph}_data" for graph in _GRAPH_FILES), *_GRAPH_FILES):
            with suppress(EntryNotFoundError):
                hf_hub_download(name, file)
                if file in _GRAPH_FILES:
                    break
    except Exception as error:
        # The errors of the client's HTTP library share no base class with its own.
        problem = f"Cannot download the embedding model {name!r}: {str(error).strip().partition('\n')[0]}"
        raise KmxError(problem, f"Check the name and the network. {_MODEL_REMEDY}") from error
    return directory
