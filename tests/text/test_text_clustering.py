import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from click.testing import CliRunner
from onnx import TensorProto, helper, numpy_helper

import kmx
from kmx.cli import main
from kmx.errors import KmxError
from kmx.readers import FileOptions, read_file
from kmx.text import cache, model_files
from kmx.text.embedding import TextEmbedder
from kmx.text.keywords import find_keywords

pytest.importorskip("onnxruntime")

TOPICS = [["rain", "snow", "wind", "storm"], ["loan", "card", "bank", "fee"], ["goal", "team", "match", "coach"]]
VOCABULARY = ["[UNK]", *(word for topic in TOPICS for word in topic)]
LABELS = np.arange(90) % 3
TEMPLATES = ["the {} and {}, then {}", "{} {} {}", "is it {}, {}, or is it a {}?", 'a "{}" with {} near {}']


def generate_texts(seed=0):
    random = np.random.RandomState(seed)
    return [TEMPLATES[i % 4].format(*random.choice(TOPICS[topic], 3)) for i, topic in enumerate(LABELS)]


def build_weights(seed=0):
    random = np.random.RandomState(seed)
    centers = np.repeat(random.normal(size=(3, 16)), 4, axis=0)
    return np.vstack([0.01 * random.normal(size=16), centers + 0.1 * random.normal(size=(12, 16))]).astype(np.float32)


def save_model(directory, seed=0):
    """Save a model whose token embeddings are a lookup table, with the words of each topic close together."""
    directory.mkdir()
    graph = helper.make_graph(
        [helper.make_node("Gather", ["weights", "input_ids"], ["last_hidden_state"])],
        "lookup",
        [helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["texts", "tokens"])],
        [helper.make_tensor_value_info("last_hidden_state", TensorProto.FLOAT, ["texts", "tokens", 16])],
        [numpy_helper.from_array(build_weights(seed), "weights")],
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, directory / "model.onnx")
    vocabulary = {"type": "WordLevel", "unk_token": "[UNK]", "vocab": {word: i for i, word in enumerate(VOCABULARY)}}
    tokenizer = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}, "model": vocabulary}
    (directory / "tokenizer.json").write_text(json.dumps(tokenizer))
    return str(directory)


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cache, "user_cache_path", lambda name: tmp_path / "cache")
    return save_model(tmp_path / "model")


def run_json(*arguments):
    result = CliRunner().invoke(main, [*arguments, "--json"])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def cluster_text(model, *arguments):
    options = "--type", "review=text", "--embedding-model", model, "-k", "3", "--quick"
    return run_json("cluster", "t.csv", *options, *arguments)


def assert_profiles_match_topics(result):
    for profile in result["profiles"]:
        topic = TOPICS[LABELS[result["labels"].index(profile["cluster"])]]
        assert (sorted(profile["keywords"][:4]), profile["size"]) == (sorted(topic), 30)
        assert "[" not in profile["description"]


def test_embedding_is_normalized_pooled_token_vector(model):
    weights = build_weights()
    expected = weights[[1, 5, 0]].mean(axis=0)
    actual = TextEmbedder(model).embed_texts(["fee", "rain loan other"])[1]
    np.testing.assert_allclose(actual, expected / np.linalg.norm(expected), atol=1e-6)
    Path(model, "1_Pooling").mkdir()
    Path(model, "1_Pooling/config.json").write_text('{"pooling_mode_cls_token": true}')
    actual = TextEmbedder(model).embed_texts(["rain loan other"])[0]
    np.testing.assert_allclose(actual, weights[1] / np.linalg.norm(weights[1]), atol=1e-6)


def test_clusters_text_and_assigns_new_text(model):
    pd.DataFrame({"stars": np.arange(90) % 5, "review": generate_texts()}).to_csv("t.csv", index=False)
    result = cluster_text(model, "--save-model", "m.json", "-o", "out.csv", "--report", "r.html")
    assert_profiles_match_topics(result)
    assert result["column_types"]["review"] == "text"
    assert all(set(profile["typical_texts"]) <= set(generate_texts()) for profile in result["profiles"])
    assert all(profile["typical_texts"] for profile in result["profiles"])
    assert pd.read_csv("out.csv").review.tolist() == generate_texts()
    pd.DataFrame({"review": generate_texts(seed=1)}).to_csv("new.csv", index=False)
    assert run_json("assign", "m.json", "new.csv")["labels"] == result["labels"]
    shutil.move(model, "moved")
    assert run_json("assign", "m.json", "new.csv", "--embedding-model", "moved")["labels"] == result["labels"]
    other = save_model(Path("other"), seed=1)
    assert "differs" in CliRunner().invoke(main, ["assign", "m.json", "new.csv", "--embedding-model", other]).stderr


@pytest.mark.parametrize("is_informative", [False, True])
def test_rules_need_informative_column_and_explanation_names_no_component(model, is_informative):
    stars = np.random.RandomState(0).rand(90).round(2) + is_informative * np.array(LABELS)
    pd.DataFrame({"stars": stars, "review": generate_texts()}).to_csv("t.csv", index=False)
    options = "--features", "review,stars", "--weight", "stars=0.1"
    result = cluster_text(model, *options, "--save-model", "m.json")
    assert bool(result["rules"]) == is_informative
    explanation = run_json("explain", "m.json", "t.csv", "--row", "3")
    assert "review[" not in json.dumps([explanation, result["rules"]])
    arguments = "--type", "review=text", "--embedding-model", model, "-k", "3", "--quick", "--rules", "r.sql"
    errors = CliRunner().invoke(main, ["cluster", "t.csv", *options, *arguments]).stderr
    assert ("depend on text" not in errors) == Path("r.sql").exists() == is_informative


def test_no_rows_and_model_omit_texts_and_rare_words(model):
    texts = generate_texts()
    texts[0], texts[3] = f"{texts[0]} Quimby", f"{texts[3]} Quimby"
    pd.DataFrame({"review": texts}).to_csv("t.csv", index=False)
    assert "quimby" in json.dumps(cluster_text(model, "--save-model", "m.json")["profiles"])
    result = cluster_text(model, "--no-rows", "--report", "r.html")
    assert not any(profile["typical_texts"] for profile in result["profiles"])
    for content in (json.dumps(result), Path("m.json").read_text(), Path("r.html").read_text()):
        assert "quimby" not in content.lower()


@pytest.mark.parametrize("layout", ["vector", "columns"])
def test_own_embeddings_are_described_by_adjacent_text(model, layout, monkeypatch):
    vectors = TextEmbedder(model).embed_texts(generate_texts()).round(4)
    frame = pd.DataFrame({"embedding": vectors.tolist()} if layout == "vector" else vectors).add_prefix("e")
    frame.assign(review=generate_texts()).to_csv("t.csv", index=False)
    monkeypatch.delattr("kmx.text.embedding.TextEmbedder")
    assert_profiles_match_topics(run_json("cluster", "t.csv", "-k", "3", "--quick"))


TEXTS = ["rain, snow", "# team", "100", "bank fee; loan, card, fee", "Total", "Source: the coach of the team"]


@pytest.mark.parametrize(
    ("content", "key"),
    [
        (pd.DataFrame({"review": TEXTS}).to_csv(index=False), "review"),
        ("\n".join(["Your review, please", *TEXTS]), "Your review, please"),
        ("\n".join(["review", *TEXTS]), "1"),
        ("Survey\n\n" + pd.DataFrame({"review": TEXTS, "n": 1}).to_csv(index=False, sep="\t"), "review"),
        (pd.DataFrame({"review": TEXTS}).to_json(orient="records", lines=True), "review"),
    ],
)
def test_every_text_is_one_row(model, content, key):
    Path("t.txt").write_text(content)
    file = read_file("t.txt", FileOptions(type={key: "text"}, embedding_model=model))
    assert file.dataset.X.tolist() == TextEmbedder(model).embed_texts(TEXTS).tolist()


def test_file_of_sentences_without_header(model):
    Path("t.txt").write_text("\n".join(generate_texts()))
    assert read_file("t.txt", FileOptions(type="1=text", embedding_model=model)).dataset.n_rows == 90


def test_error_for_file_of_sentences_names_text_type(model):
    pd.DataFrame({"review": generate_texts()}).to_csv("t.csv", index=False)
    assert "--type review=text" in CliRunner().invoke(main, ["cluster", "t.csv"]).stderr


def test_blank_text_gets_no_cluster_and_text_counts_as_one_column(model):
    frame = pd.DataFrame({"review": [None, *generate_texts()[1:]], "stars": np.arange(90) % 7 + 0.5})
    options = {"type": {"review": "text"}, "embedding_model": model, "k": 3, "quick": True}
    assert kmx.cluster(frame, **options).rows.cluster.eq(-1).tolist() == [True] + [False] * 89
    file = read_file(frame, FileOptions(type="review=text", features="review,stars", embedding_model=model), True)
    assert file.dataset.coordinate_groups == (tuple(range(16)),)


def test_cache_returns_embeddings_without_running_model(model, monkeypatch):
    texts = [f"rain {i}" for i in range(500)]
    expected = TextEmbedder(model).embed_texts(texts)
    monkeypatch.delattr(TextEmbedder, "compute_embeddings")
    assert np.array_equal(TextEmbedder(model).embed_texts(texts), expected)


def test_invalid_model_is_an_error(model):
    Path(model, "model.onnx").write_text("not a graph")
    with pytest.raises(KmxError, match="Cannot run the embedding model"):
        TextEmbedder(model)
    Path(model, "model.onnx").unlink()
    with pytest.raises(KmxError, match="Cannot find the ONNX file"):
        TextEmbedder(model)
    with pytest.raises(KmxError, match="not a directory"):
        model_files.resolve_model_name("./absent")


def test_keywords_rank_by_divergence():
    groups = [["The cats purr", "a cat's purr", "cat naps, pet"], ["pet dogs bark", "Pet barks", "东京天气 pet"]]
    assert find_keywords(groups, [3, 3]) == [["cat", "purr"], ["pet"]]
    assert find_keywords(groups, [3, 3], min_count=3) == [[], ["pet"]]
    assert "天气" in find_keywords([["今天天气好", "天气很冷"], ["股票上涨"]], [2, 1])[0]


def test_default_model_separates_topics():
    try:
        embedder = TextEmbedder(model_files.DEFAULT_MODEL)
    except KmxError as error:
        if "Cannot download" not in str(error):
            raise
        pytest.skip("The model hub is unreachable")
    vectors = embedder.embed_texts(["Will it rain tomorrow?", "What is the weather forecast?", "My card was declined."])
    similarities = vectors @ vectors[0]
    assert (vectors.shape, similarities[1] > 0.4, similarities[2] < 0.2) == ((3, 384), True, True)
