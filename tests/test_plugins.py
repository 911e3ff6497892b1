"""Proto, GNN and GloVe."""

import gzip
import shutil

import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from tests import equations
from tests.test_model import close, draw, normal, randomised
from tfc_jax import RelationClassifier, UserError
from tfc_jax.config import load_config
from tfc_jax.data.packing import PADDING
from tfc_jax.data.sources import load_examples
from tfc_jax.data.word_vectors import read_word_vectors
from tfc_jax.experiments.setup import build
from tfc_jax.inference.matchers import make_matcher
from tfc_jax.main import main
from tfc_jax.models.glove import Glove
from tfc_jax.models.vectors import Gnn, Proto

VECTORS = normal(12, 6)
SUPPORT = np.array([[0, 1, 2], [3, PADDING, PADDING], [4, 5, PADDING]])
score = nnx.jit(lambda model, episode: model.score(jnp.array(VECTORS), episode))


def model_of(kind, mode, **options):
    head = {"position_size": 2, "max_distance": 3, "filters": 6, "task_size": 5, "dropout": 0.0}
    embedder = Glove(normal(3, 4))
    return randomised(kind(embedder, composition=mode, **head, **options, rngs=nnx.Rngs(0)))


@pytest.fixture(scope="module")
def glove(tmp_path_factory):
    words = sorted({w for e in load_examples("demo_train") for w in e.text.lower().split()})
    path = tmp_path_factory.mktemp("glove") / "vectors.txt"
    lines = (" ".join([w, *map(str, v)]) for w, v in zip(words, normal(len(words), 8), strict=True))
    path.write_text("\n".join(lines), "utf-8")
    return path


@pytest.mark.parametrize("mode", ["none", "gate", "combine"])
def test_proto(mode):
    model = model_of(Proto, mode)
    means = np.array([VECTORS[row[row != PADDING]].mean(axis=0) for row in SUPPORT])
    [query], prototypes = equations.compose(model.composition, VECTORS[[7]], means)
    cosines = prototypes @ query / np.linalg.norm(prototypes, axis=1) / np.linalg.norm(query)
    close(score(model, draw(SUPPORT, [8, 7]))[1], 12 * cosines)


@pytest.mark.parametrize("mode", ["none", "combine"])
def test_gnn_ignores_class_order_padding_and_other_queries(mode):
    model, rng = model_of(Gnn, mode, ways=3, units=4), np.random.default_rng(0)
    [alone] = np.asarray(score(model, draw(SUPPORT, [7])))
    assert np.ptp(alone) > 0.01
    padded = np.pad(SUPPORT, ((0, 0), (0, 1)), constant_values=PADDING)
    for order in ([1, 2, 0], [2, 1, 0]):
        close(score(model, draw(rng.permuted(padded[order], axis=1), [9, 7]))[1], alone[order])


def test_gnn_refuses_another_number_of_classes(glove):
    with pytest.raises(UserError, match="trained for 4 classes, not for 3"):
        score(model_of(Gnn, "none", ways=4, units=4), draw(SUPPORT, [7]))
    overrides = {"model.encoder": str(glove), "episode.ways": "10"}
    assert load_config("gnn", overrides).evaluation.settings == ((10, 1), (10, 5))
    with pytest.raises(UserError, match="trained for 10 classes serves no other"):
        load_config("gnn", overrides | {"evaluation.settings": "((5, 1),)"})


def test_a_sentences_vector_is_its_cnns_maximum(glove):
    bundle = build(load_config("proto", {"model.encoder": str(glove)}))
    embedder, sentences = bundle.model.embedder, bundle.tokenize(load_examples("demo_val")[:9])
    for sentence, [vector] in zip(sentences, make_matcher(bundle).encode(sentences), strict=True):
        words = equations.weights(embedder.table)[sentence[:, 0]]
        close(vector, equations.context(bundle.model.cnn, words, sentence).max(axis=0))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", b"the 1 2\nit 3 4\n's 5 6\nu.s 7 8\n"),
        ("a.txt.gz", gzip.compress(b"the 1 2\nit 3 4\n's 5 6\nu.s 7 8")),
        ("a.vec", b"\xef\xbb\xbf6 2\r\nthe\t1\t2 \r\n\r\nit 3 4\n's 5 6\nu.s 7 8\n. . 0 0\nit 9 9"),
    ],
    ids=["plain", "gzipped", "untidy"],
)
def test_word_vectors(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    tokenizer, vectors = read_word_vectors(tmp_path / name)
    found = vectors[tokenizer.encode("It's THE new U.S.").ids, 0]
    assert found.tolist() == [0, 3, 5, 1, 0, 7, 0, 0]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b"the 1 2\nit 3", "line 2: expected a word and then 2 numbers"),
        ("a.txt", b"the 1 2\nit 3 4 5", "line 2: expected a word and then 2 numbers"),
        ("a.txt", b"the 1 nan", "line 1: expected"),
        ("a.txt", b"the,1,2", "line 1: expected"),
        ("a.txt", b"\n", "the file has no word vectors"),
        ("a.gz", gzip.compress(b"the 1 2")[:-5], "not a whole text file"),
    ],
    ids=["short", "long", "nan", "commas", "empty", "cut"],
)
def test_bad_word_vectors(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=f"{name}: {message}"):
        read_word_vectors(tmp_path / name)


def test_models_that_read_markers_refuse_word_vectors(glove):
    with pytest.raises(UserError, match="needs BERT"):
        build(load_config("proto_bert", {"model.encoder": str(glove)}))


def test_a_gnn_trains_on_glove_and_its_model_needs_no_file(glove, tmp_path):
    vectors = shutil.copy(glove, tmp_path)
    overrides = {
        "model.encoder": vectors,
        "data.train": "demo_train",
        "data.validation": "demo_val",
    }
    overrides |= {"train.steps": 2, "episode.ways": 3, "model.head.filters": 16}
    for name in ("validation", "calibration", "evaluation"):
        overrides |= {f"{name}.settings": "((3, 1),)", f"{name}.queries": 60}
    options = [f"--config.{name}={value}" for name, value in overrides.items()]
    main(["--config=gnn", *options, f"--workdir={tmp_path / 'run'}"])
    table = read_word_vectors(tmp_path / glove.name)[1]
    (tmp_path / glove.name).unlink()
    read_word_vectors.cache_clear()
    examples = load_examples("demo_val")[::15]
    classifier = RelationClassifier.load(tmp_path / "run").fit(examples[:3])
    close(classifier.bundle.model.embedder.table[...], table)
    close(classifier.predict_proba(examples, abstain=False).sum(axis=1), 1)
    with pytest.raises(UserError, match="trained for 3 classes, not for 4"):
        classifier.fit(examples[:4])
