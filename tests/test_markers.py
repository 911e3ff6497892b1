"""The marker model: its vectors, its loss, its head and its calibration."""

import json

import jax
import numpy as np
import pytest
from flax import nnx

from tests import equations, tiny
from tests.test_model import close, normal, randomised
from tfc_jax import RelationClassifier
from tfc_jax.bundle import SavedModel
from tfc_jax.data import tokens
from tfc_jax.data.episodes import Setting
from tfc_jax.data.negatives import other_pair
from tfc_jax.data.packing import pack_rows
from tfc_jax.data.records import to_example
from tfc_jax.data.sources import load_examples
from tfc_jax.evaluation import calibrating
from tfc_jax.experiments.fewshot import load_corpus
from tfc_jax.experiments.setup import build
from tfc_jax.inference import whitening
from tfc_jax.inference.calibration import NoneRates, probabilities
from tfc_jax.inference.discriminant import Discriminant
from tfc_jax.inference.matchers import make_matcher
from tfc_jax.inference.scores import Scores, unit
from tfc_jax.main import main
from tfc_jax.models.markers import project
from tfc_jax.tasks.markers import MarkerTask

HEAD = tiny.marker_config("").model.head.to_dict()


@pytest.fixture(scope="module")
def config(encoder_folder):
    return tiny.marker_config(str(encoder_folder))


@pytest.fixture(scope="module")
def bundle(config):
    bundle = build(config)
    randomised(bundle.model)
    return bundle


def test_a_vector_is_the_head_the_tail_and_the_first_token(bundle):
    sentences = [*load_corpus(bundle, "demo_val").sentences[:12], bundle.tokenize.describe("")]
    sentences += [bundle.tokenize.describe("is a", "the " * 50)]
    for sentence, vector in zip(sentences, make_matcher(bundle).vectors(sentences), strict=True):
        rows, roles = pack_rows([sentence], 20)[0], sentence[:, 1]
        below, top = (np.asarray(bundle.model.embedder(rows, n))[0, : len(roles)] for n in (1, 0))
        head = np.isin(roles, [tokens.HEAD, tokens.BOTH, tokens.OPEN_HEAD, tokens.CLOSE_HEAD])
        tail = np.isin(roles, [tokens.TAIL, tokens.BOTH, tokens.OPEN_TAIL, tokens.CLOSE_TAIL])
        parts = [
            below[head].mean(axis=0) + below[roles == tokens.OPEN_HEAD][0],
            below[tail].mean(axis=0) + below[roles == tokens.OPEN_TAIL][0],
            below[0],
        ]
        close(vector, unit(unit(np.array(parts)).ravel()))
        projected = unit(np.r_[top[head].mean(axis=0), top[tail].mean(axis=0), top[0]])
        close(project(bundle.model.embedder(rows), rows)[0, 0], projected)


def test_loss(bundle, config):
    task = MarkerTask(load_corpus(bundle, "demo_val"), bundle.tokenize, config)
    item = task.sample(np.random.default_rng(0), 0)._replace(
        described=np.array([True, False, True]), opposes=np.array([0, -1])
    )
    metrics = nnx.jit(task.loss)(bundle.model, item, jax.random.key(0))
    vectors = np.concatenate(np.asarray(project(bundle.model.embedder(item.rows), item.rows)))[
        item.slots
    ]
    negatives = [[9, 10], [10], [10]]

    def loss(anchor, right, wrong):
        chances = equations.softmax(12 * vectors[[*right, *wrong]] @ vectors[anchor])
        return -np.log(chances[: len(right)]).mean()

    def wrong(way):
        return [n for n in range(6) if n // 2 != way] + negatives[way]

    close(metrics["sentence_loss"], np.mean([loss(n, [n ^ 1], wrong(n // 2)) for n in range(6)]))
    to_texts = [loss(n, [6 + n // 2], [8 - n // 2]) for n in (0, 1, 4, 5)]
    from_texts = [loss(6 + way, [2 * way, 2 * way + 1], wrong(way)) for way in (0, 2)]
    close(metrics["text_loss"], (np.mean(to_texts) + np.mean(from_texts)) / 2)


def test_an_episode_never_reads_more_tokens_than_the_last_layer_computes(
    bundle, config, monkeypatch
):
    monkeypatch.setattr("tfc_jax.tasks.frame.READ_COVERAGE", 0.3)
    monkeypatch.setattr("tfc_jax.tasks.frame.round_up", int)
    task = MarkerTask(load_corpus(bundle, "demo_val"), bundle.tokenize, config)
    rng = np.random.default_rng(0)
    for number in range(20):
        rows = task.sample(rng, number).rows
        wanted = task._frame.wanted(rows)
        assert wanted.shape < rows.ids.shape
        close(*(project(bundle.model.embedder(rows, 0, only), rows) for only in (wanted, None)))


def test_another_pair_keeps_one_entity_and_skips_names_listed_with_it():
    example = to_example("So <e1>Al</e1> and Cy left <e2>Oslo</e2> on the boat for New York.")
    found = {other_pair(example, np.random.default_rng(seed)) for seed in range(20)}
    assert {(e.text[slice(*e.head)], e.text[slice(*e.tail)]) for e in found} == {
        ("Al", "New York"),
        ("New York", "Oslo"),
    }


def clusters(counts, features=40, seed=0):
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(len(counts), features))

    def draw(way, count):
        return unit(centres[way] + 1.5 * rng.normal(size=(count, features))).astype("f4")

    queries = np.concatenate([draw(way, 100) for way in range(len(counts))])
    return [draw(*pair) for pair in enumerate(counts)], unit(centres).astype("f4"), queries


def fit(classes, texts):
    return Discriminant(np.concatenate(classes), list(map(len, classes)), texts, **HEAD)


def accuracy(classes, texts, queries):
    logits = fit(classes, texts)(queries, queries).logits
    return (logits.argmax(axis=1) == np.arange(len(classes)).repeat(100)).reshape(-1, 100).mean(1)


@pytest.mark.parametrize("counts", [[1], [0, 0], [3, 0, 1], [30, 20, 5]])
def test_the_head_ignores_the_order_of_classes_and_examples(counts):
    classes, texts, queries = clusters(counts)
    forward = fit(classes, texts)(queries, -queries)
    backward = fit([c[::-1] for c in classes[::-1]], texts[::-1])(queries, -queries)
    close(forward.logits, backward.logits[:, ::-1])
    close(forward.evidence, backward.evidence[:, ::-1])
    close(forward.traits, backward.traits)


@pytest.mark.parametrize("shots", [0, 2])
def test_episodes_in_batches_score_as_single_support_sets_do(bundle, shots):
    corpus, matcher = load_corpus(bundle, "demo_val"), make_matcher(bundle)
    encoded, rng = matcher.encode(corpus.sentences), np.random.default_rng(0)
    draws = [corpus.sampler(Setting(3, shots, 2))(rng) for _ in range(50)]
    texts = [
        [encoded[n], encoded[n + 1], encoded[0] if n % 2 or not shots else None] for n in range(50)
    ]
    together = matcher.episodes(encoded, draws, texts)
    for number, (support, query, _) in enumerate(draws):
        score = matcher.fit([[encoded[n] for n in row] for row in support], texts[number])
        for alone, batched in zip(score([encoded[n] for n in query]), together, strict=True):
            close(alone, batched[number])


def test_texts_help_when_they_fit_the_examples_and_are_ignored_when_not():
    classes, texts, queries = clusters([1] * 8)
    alone = accuracy(classes, 0 * texts, queries).mean()
    assert accuracy(classes, texts, queries).mean() > alone + 0.1
    assert accuracy(classes, -texts, queries).mean() == alone


def test_small_classes_are_not_drowned_by_large_ones():
    classes, texts, queries = clusters([0, 2, 50, 50])
    texts[1:] = 0
    assert accuracy(classes, texts, queries).min() > 0.6


def test_whitening_shrinks_the_dominant_direction():
    vectors = normal(2000, 200) + 30 * normal(2000, 1) * np.eye(200)[0] + 5
    fitted = whitening.fit_whitening(list(vectors), lambda chosen, title: np.array(chosen))
    whitened = whitening.whiten(vectors, fitted)
    assert np.abs(whitened.mean(axis=0)).max() < 0.05
    assert 1 < whitened[:, 0].std() / whitened[:, 1].std() < 10
    assert whitening.fit_whitening(list(vectors[:100]), None) == {}


def test_calibration_recovers_the_process_that_made_the_labels(monkeypatch):
    rng, count = np.random.default_rng(0), 20_000
    evidence = np.dstack([np.ones((count, 3)), normal(count, 3)])
    scores = Scores(normal(count, 3) / 2, np.ones((count, 1)), evidence)
    truth = {"temperature": np.array([1.2]), "none": np.array([[0.0] * 3, [-2.0, 0, 0]])}
    rows = probabilities(scores, truth, NoneRates(0.4))
    labels = (rows.cumsum(axis=1) < rng.random((count, 1))).sum(axis=1)
    batch = calibrating.Batch(scores, labels, (labels == 3).astype(int))
    monkeypatch.setattr(calibrating, "_batches", lambda *_: [batch])
    corpus = type("Encoded", (), {"corpus": type("Corpus", (), {"labels": labels})})
    fitted = calibrating.calibrate([corpus], None, {})
    rates = NoneRates(batch.kinds.mean())
    np.testing.assert_allclose(probabilities(scores, fitted, rates), rows, atol=0.05)


def test_a_run_reports_texts_and_abstention_and_eval_repeats_it(marker_run, capsys):
    rows = json.loads((marker_run / "results.json").read_text())
    assert {row["setting"] for row in rows} >= {
        "3-way-1-shot",
        "3-way-0-shot+names",
        "3-way-1-shot+names+50%-none",
    }
    main(["eval", f"--workdir={marker_run}"])
    printed = [line.split()[3] for line in capsys.readouterr().out.splitlines()[1:]]
    assert printed == [f"{row['value']:.2f}" for row in rows]


def test_training_on_ones_own_file_from_a_saved_model(marker_run, marker_flag, tmp_path):
    examples = load_examples("demo_val")[:45:2]
    lines = [{"text": e.tagged(), "label": e.label} for e in examples]
    lines += [{"text": examples[-1].swapped().tagged(), "label": None}]
    (path := tmp_path / "mine.json").write_text(json.dumps(lines))
    options = [f"--config.data.train={path}", f"--config.init_from={marker_run}"]
    options += ["--config.train.max_passes=1", "--config.train.embedder_rate=1e-6"]
    main([marker_flag, *options, f"--workdir={tmp_path / 'run'}"])
    assert tiny.saved_steps(tmp_path / "run") == [1]
    assert json.loads((tmp_path / "run/results.json").read_text())[0]["split"] == "mine (held out)"
    before, after = (
        SavedModel.read(run / "model").weights for run in (marker_run, tmp_path / "run")
    )
    assert np.abs(before["embedder.roles"]).max() > 1e-3
    np.testing.assert_allclose(after["embedder.roles"], before["embedder.roles"], atol=2e-5)
    assert RelationClassifier.load(tmp_path / "run").fit(examples).predict_proba(examples).any()


@pytest.mark.parametrize("entity", ["Ada", "Ada Osei of Accra and Jon Aas of Bergen and Lena Fors"])
def test_a_full_batch_gives_the_answers_of_single_sentences(small, entity):
    """Its last layer skips the tokens that are not read, unless the entities leave few."""
    sentences = [
        f"In {1900 + n}, after years of work in other firms, <e1>{entity}</e1> founded "
        f"<e2>Brightwell</e2>{', which grew' * (n % 3)}."
        for n in range(50)
    ]
    small.fit(descriptions=["founder of", "born in"])
    alone = [small.predict_proba([sentence])[0] for sentence in sentences[::7]]
    np.testing.assert_allclose(small.predict_proba(sentences)[::7], alone, atol=1e-4)
