import numpy as np
import pytest

from tfc_jax.data.corpus import Corpus
from tfc_jax.data.episodes import NONE, EpisodeSampler, Setting
from tfc_jax.data.example import Example
from tfc_jax.data.packing import PADDING, pack, pack_rows
from tfc_jax.errors import UserError
from tfc_jax.evaluation.trials import draw_trials, labels_of, with_strangers
from tfc_jax.reports.results import calibration_error, share

LABELS = [*"abcd" * 5, "rare"]
CORPUS = Corpus("mine", [Example("a b", (0, 1), (2, 3), x) for x in LABELS], range(len(LABELS)), {})


@pytest.mark.parametrize("seed", range(20))
def test_packing_loses_and_mixes_nothing(seed):
    rng = np.random.default_rng(seed)
    width = rng.integers(1, 50)
    sentences = [
        rng.integers(0, 99, (n, 4)) for n in rng.integers(1, width + 1, rng.integers(1, 60))
    ]
    rows, spans = pack_rows(sentences, width)
    cells = np.stack(rows, axis=-1).reshape(-1, 6)
    assert (rows.sentence != PADDING).sum() == sum(map(len, sentences))
    for number, (start, length) in enumerate(zip(*spans, strict=True)):
        assert start % width + length <= width
        expected = np.c_[sentences[number], np.arange(length), np.full(length, number)]
        assert cells[start : start + length].tolist() == expected.tolist()


def test_packing_is_tight():
    lengths = np.random.default_rng(0).integers(15, 60, 2000)
    assert lengths.sum() / (128 * len(pack(lengths, 128))) > 0.97


def test_episodes_are_seeded_disjoint_and_correctly_labelled():
    sample = EpisodeSampler(LABELS, Setting(3, 2, 2))
    assert sample.left_out == ["rare"]
    seen = set()
    for seed in range(30):
        draw = sample(np.random.default_rng(seed))
        np.testing.assert_equal(draw, sample(np.random.default_rng(seed)))
        assert len({*draw.support.ravel(), *draw.query}) == 12
        classes = [{LABELS[n] for n in members} for members in draw.support]
        assert len(set().union(*classes)) == 3
        assert [classes[label] for label in draw.labels] == [{LABELS[n]} for n in draw.query]
        seen.update(draw.query)
    assert seen == set(range(20))


def test_too_many_ways_is_explained():
    with pytest.raises(
        UserError,
        match="mine: 5-way-1-shot needs 5 relations with at least 2 examples each, but there are 4",
    ):
        CORPUS.sampler(Setting(5, 1, 1))


def test_subset_keeps_sentences_with_their_labels():
    subset = CORPUS.subset(2)
    assert sorted(subset.labels) == [*"aabbccdd", "rare"]
    assert [LABELS[n] for n in subset.sentences] == subset.labels


def test_interval_counts_episodes_not_queries():
    correct = np.repeat([[True], [False]] * 50, 7, axis=1)
    result = share("split", "setting", "accuracy", correct)
    assert (result.value, result.ci95, result.count) == (50, 9.85, 700)


@pytest.mark.parametrize(("count", "half"), [(2, 100), (10, 30), (1000, 0.3)])
def test_a_perfect_score_is_not_certain(count, half):
    result = share("split", "setting", "accuracy", np.ones((count, 1), bool))
    assert (result.value, result.ci95) == (100, half)


def test_holding_out_keeps_every_example_on_one_side():
    train, held = CORPUS.hold_out()
    assert sorted(held.labels) == [*"aabbccdd"]
    assert sorted([*train.sentences, *held.sentences]) == list(CORPUS.sentences)


def test_calibration_error_is_the_mean_gap_within_bins():
    confidence = np.tile([0.9, 0.5], (10, 1))
    correct = np.c_[np.arange(10) < 7, np.arange(10) < 6]
    assert calibration_error("split", "setting", confidence, correct).value == (20 + 10) / 2


def test_strangers_come_from_outside_the_episode():
    trials = draw_trials(CORPUS, CORPUS.sampler(Setting(3, 1, 2)), 3000)
    mixed = with_strangers(CORPUS, trials, 0.15)
    assert (labels_of(mixed) == NONE).mean() == pytest.approx(0.15, abs=0.02)
    for draw, relations in mixed:
        assert [LABELS[n] for n in draw.support[:, 0]] == relations
        for number, label in zip(draw.query, draw.labels, strict=True):
            assert (
                (LABELS[number] not in relations)
                if label == NONE
                else LABELS[number] == relations[label]
            )
