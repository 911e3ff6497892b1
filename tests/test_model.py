"""The model against its equations, and what its answers must not depend on."""

import jax
import numpy as np
import pytest
from flax import nnx
from jax.flatten_util import ravel_pytree

from tests import equations, tiny
from tfc_jax.data.episodes import Draw, EpisodeLayout
from tfc_jax.data.packing import PADDING, pack_rows
from tfc_jax.experiments.fewshot import load_corpus
from tfc_jax.experiments.setup import build
from tfc_jax.inference.matchers import make_matcher
from tfc_jax.models.cnn import CnnEncoder
from tfc_jax.models.composition import MODES, Composition
from tfc_jax.models.matching import LocalMatching, align
from tfc_jax.models.tfc import ClassMatching, attentive_prototypes
from tfc_jax.tasks.episodes import TfcTask


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=2e-5)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("f4")


def randomised(module):
    """Zero biases and symmetric starts would hide mistakes."""
    rng = np.random.default_rng(0)
    nnx.update(
        module,
        jax.tree.map(
            lambda p: rng.normal(0, 0.4, p.shape).astype("f4"), nnx.state(module, nnx.Param)
        ),
    )
    return module


@pytest.fixture(scope="module")
def config(encoder_folder):
    config = tiny.config(str(encoder_folder))
    config.model.head.update(max_distance=4, dropout=0.0)
    return config


@pytest.fixture(scope="module")
def bundle(config):
    bundle = build(config)
    randomised(bundle.model)
    return bundle


@pytest.fixture(scope="module")
def model(bundle):
    return bundle.model


@pytest.fixture(scope="module")
def corpus(bundle):
    return load_corpus(bundle, "demo_val")


@pytest.fixture(scope="module")
def matcher(bundle):
    return make_matcher(bundle)


@pytest.fixture(scope="module")
def encoded(matcher, corpus):
    return matcher.encode(corpus.sentences)


@pytest.fixture(scope="module")
def scorer(matcher, encoded):
    return lambda draws: matcher.episodes(encoded, draws).logits


@pytest.fixture(scope="module")
def words(model, corpus):
    """BERT's states for each sentence, encoded in a row of its own."""
    rows = jax.tree.map(
        lambda *x: np.concatenate(x), *(pack_rows([s], 20)[0] for s in corpus.sentences)
    )
    words = np.asarray(nnx.jit(lambda model, rows: model.embedder(rows))(model, rows))
    return [row[:length] for row, length in zip(words, corpus.lengths, strict=True)]


@pytest.fixture(scope="module")
def states(model, corpus, words):
    return [
        equations.context(model.cnn, w, s) for w, s in zip(words, corpus.sentences, strict=True)
    ]


def token_states(model, rows):
    return model.encode(model.embedder(rows), rows).reshape(rows.ids.size, -1)


def draw(support, query):
    return Draw(np.array(support), np.array(query), np.zeros(len(query), int))


def expected_logits(model, states, draw):
    classes = [[states[n] for n in members if n != PADDING] for members in draw.support]
    return np.array([equations.logits(model, states[n], classes) for n in draw.query])


@pytest.mark.parametrize("width", [20, 64])
def test_context_encoder_ignores_neighbours_and_padding(model, corpus, states, width):
    rows, spans = pack_rows(corpus.sentences[:9], width, min_rows=10)
    encoded = np.asarray(nnx.jit(token_states)(model, rows))
    for start, length, expected in zip(*spans, states[:9], strict=True):
        close(encoded[start : start + length], expected)


def test_new_filters_respond_to_one_entity_each(corpus):
    rows, _ = pack_rows(corpus.sentences, 64)
    cnn = CnnEncoder(300, 40, position_size=5, max_distance=4, rngs=nnx.Rngs(0))
    active = np.asarray(cnn(0.5 * normal(*rows.ids.shape, 300), rows)) > 0
    for entity, distance in enumerate((rows.to_head, rows.to_tail)):
        assert active[distance == 0, entity::2].mean() > 0.4
        assert active[distance != 0, entity::2].mean() < 0.05


def test_fitted_filters_follow_the_directions_that_vary(corpus):
    rows, _ = pack_rows(corpus.sentences, 64)
    spread = np.r_[[3.0] * 4, [0.1] * 46]
    words = 5 + spread * normal(*rows.ids.shape, 50)
    cnn = CnnEncoder(50, 8, position_size=5, max_distance=4, rngs=nnx.Rngs(0))
    cnn.fit(words.reshape(-1, 50))
    filters = np.asarray(cnn.conv.window.kernel[...]).reshape(3, -1, 8)[1, :50]
    assert np.square(filters[:4]).sum() > 0.99 * np.square(filters).sum()
    responses = np.asarray(cnn(words, rows))
    for entity, distance in enumerate((rows.to_head, rows.to_tail)):
        inside = responses[distance == 0, entity::2]
        assert (inside > 0).mean() > 0.95  # The ReLU loses little.
        assert np.linalg.cond(np.cov(inside.T)) < 1.5  # All four directions are kept.
        assert not responses[distance != 0, entity::2].any()


@pytest.mark.parametrize(("count", "features"), [(2, 50), (30, 3)])
def test_filters_fit_fewer_directions_than_they_are(count, features):
    cnn = CnnEncoder(features, 16, position_size=5, max_distance=4, rngs=nnx.Rngs(0))
    cnn.fit(normal(count, features))
    assert 0 < np.abs(cnn.conv.window.kernel[...]).max() < 10


def test_alignment_attends_to_real_tokens():
    tokens, groups, lengths = normal(5, 3), normal(2, 4, 3), np.array([4, 2])
    aligned = align(tokens, groups, np.arange(4) < lengths[:, None])
    close(
        aligned,
        [equations.align(tokens, group[:n]) for group, n in zip(groups, lengths, strict=True)],
    )


@pytest.mark.parametrize("training", [False, True])
def test_matching_lstm_and_pooling(model, corpus, states, training):
    episode = draw([[0, 1], [20, 21], [40, 41]], [5, 60])
    rows, spans = pack_rows(corpus.sentences, 64)
    laid_out = EpisodeLayout([episode], spans.length)(episode, spans)
    model, key = nnx.clone(model), jax.random.key(0) if training else None
    model.matching.dropout.rate = 0
    match = nnx.jit(
        lambda m, rows, e: m.matching(token_states(m, rows), e.support, 6, e.query, key)
    )
    expected = [
        [equations.aggregate(model.matching, states[s], states[q]) for q in episode.query]
        for s in episode.support.ravel()
    ]
    close(match(model, rows, laid_out), expected)


def test_prototypes():
    query, support = normal(1, 2, 5), normal(1, 2, 3, 5)
    prototypes = attentive_prototypes(query, support, np.array([[1, 1, 1], [1, 1, 0]], bool))
    close(prototypes[0, 0], equations.prototype(query[0, 0], support[0, 0]))
    close(prototypes[0, 1], equations.prototype(query[0, 1], support[0, 1, :2]))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("query_vectors", [1, 4])
def test_composition_in_any_class_order(mode, query_vectors):
    composition = randomised(Composition(mode, 5, 3, rngs=nnx.Rngs(0)))
    query, prototypes = normal(query_vectors, 5), normal(4, 5) ** 2
    expected_query, expected_prototypes = equations.compose(composition, query, prototypes)
    assert expected_prototypes.shape == (4, composition.out_features)
    for order in np.array([[0, 1, 2, 3], [2, 0, 3, 1]]):
        query_order = order if query_vectors > 1 else [0]
        actual_query, actual_prototypes = composition(query[query_order], prototypes[order])
        close(actual_query, expected_query[query_order])
        close(actual_prototypes, expected_prototypes[order])


def test_class_matching_starts_as_a_distance():
    query, prototypes, matching = normal(1, 4), normal(3, 4), ClassMatching(4, compared=3)
    distances = abs(query - prototypes)[:, :3].sum(axis=1)
    close(matching(query, prototypes), distances * matching.output[0])
    assert matching.output[0] < 0
    randomised(matching)
    close(
        matching(query, prototypes),
        [equations.class_score(matching, query[0], c) for c in prototypes],
    )


@pytest.mark.parametrize(
    "support",
    [[[0], [20]], [[0, 1, 2], [20, PADDING, PADDING], [40, 41, PADDING], [60, 61, 62]]],
    ids=["one shot", "unequal classes"],
)
def test_whole_model(model, states, scorer, support):
    episode = draw(support, [5, 25, 100])
    expected = expected_logits(model, states, episode)
    assert np.ptp(expected) > 0.02
    close(scorer([episode])[0], expected)


def test_a_fitted_support_set_is_not_changed_by_its_padding(model, states, matcher, encoded):
    support = [[0, 1, 2], [20, PADDING, PADDING], [40, 41, PADDING]]
    classes = [[encoded[n] for n in members if n != PADDING] for members in support]
    scores = matcher.fit(classes, [None] * 3)([encoded[5], encoded[100]])
    close(scores.logits, expected_logits(model, states, draw(support, [5, 100])))


def test_answers_depend_on_the_query_and_the_support_set_alone(scorer, corpus):
    rng = np.random.default_rng(0)
    support = rng.choice(len(corpus.labels), (4, 2), replace=False)
    alone = scorer([draw(support, [7])])[0, 0]
    orders = [rng.permutation(4) for _ in range(40)]  # enough to be scored in two layouts
    crowded = scorer(
        [draw(rng.permuted(support[order], axis=1), [*rng.choice(150, 4), 7]) for order in orders]
    )
    close(crowded[:, -1], alone[np.array(orders)])


def test_the_encoder_alone_has_the_same_marker_loss(model, corpus, config):
    task = TfcTask(corpus, config)
    item, loss = task.sample(np.random.default_rng(0), 0), nnx.jit(task.loss)
    whole, alone = (loss(model, x, jax.random.key(0)) for x in (item, item._replace(episode=None)))
    close(alone["loss"], whole["marker_loss"])


def test_loss(model, corpus, words, states, config):
    task = TfcTask(corpus, config)
    members, episode, *_ = task.draw(np.random.default_rng(0))
    metrics = nnx.jit(task.loss)(model, task.sample(np.random.default_rng(0), 0), jax.random.key(0))
    logits = expected_logits(model, [states[member] for member in members], episode)
    close(metrics["cross_entropy"], equations.cross_entropy(logits, episode.labels))
    vectors = np.array([equations.marker_vector(words[m], corpus.sentences[m]) for m in members])
    close(metrics["marker_loss"], equations.contrastive(vectors, np.array(corpus.labels)[members]))
    close(metrics["loss"], metrics["cross_entropy"] + metrics["marker_loss"])
    close(metrics["accuracy"], 100 * np.mean(logits.argmax(axis=1) == episode.labels))


def test_matching_in_bfloat16_is_close_to_float32_and_so_are_its_gradients(corpus):
    episode = draw([[0, 1], [2, 3]], [4, 5])
    rows, spans = pack_rows(corpus.sentences[:6], 20)
    episode = EpisodeLayout([episode], spans.length)(episode, spans)

    @jax.jit
    @jax.value_and_grad
    def energy(matching):
        states = normal(rows.ids.size, 8)
        return (matching(states, episode.support, 4, episode.query) ** 2).sum()

    rounded, exact = (
        ravel_pytree(energy(randomised(LocalMatching(8, 4, 0.0, dtype, rngs=nnx.Rngs(0)))))[0]
        for dtype in ("bfloat16", "float32")
    )
    np.testing.assert_allclose(rounded[0], exact[0], rtol=0.01)
    assert 0 < np.linalg.norm(rounded[1:] - exact[1:]) < 0.1 * np.linalg.norm(exact[1:])
