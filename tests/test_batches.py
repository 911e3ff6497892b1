"""How sentences reach the encoder: in rows, and in batches that may run side by side."""

import threading

import numpy as np
import pytest

from tfc_jax import devices
from tfc_jax.data.tokens import HEAD
from tfc_jax.inference.encoding import ROW_WIDTH, encode_rows
from tfc_jax.tasks.frame import Frame


def test_batches_come_back_in_order_even_if_a_later_one_finishes_first(monkeypatch):
    monkeypatch.setattr(devices, "_batches_at_once", lambda: 2)
    overtaken = threading.Event()

    def double(batch):
        if batch[0] == 0:
            assert overtaken.wait(60)
        elif batch[0] == 6:
            overtaken.set()
        return 2 * batch

    assert list(devices.map_batches(double, np.arange(8), 3)) == list(range(0, 16, 2))


def test_a_batch_that_fails_raises_its_own_error():
    with pytest.raises(ZeroDivisionError):
        list(devices.map_batches(lambda batch: 1 // 0, np.arange(8), 3))


@pytest.mark.parametrize("seed", range(5))
def test_every_sentence_is_encoded_once_and_a_long_one_widens_no_other(seed):
    rng = np.random.default_rng(seed)
    sentences = [rng.integers(1, 99, (n, 4)) for n in rng.integers(4, 180, rng.integers(40))]
    found = list(encode_rows(lambda rows: rows.ids, sentences, ""))
    assert sorted(number for number, _, _ in found) == list(range(len(sentences)))
    for number, row, start in found:
        ids = sentences[number][:, 0]
        assert row[start : start + len(ids)].tolist() == ids.tolist()
        assert (len(row) > ROW_WIDTH) == (len(ids) > ROW_WIDTH)


@pytest.mark.parametrize(("length", "in_entities"), [(110, 6), (62, 60), (40, 38)])
def test_a_rare_long_sentence_or_entity_still_trains(length, in_entities):
    def sentence(length, in_entities):
        tokens = np.zeros((length, 4), np.int32)
        tokens[1 : 1 + in_entities, 1] = HEAD
        return tokens

    rng = np.random.default_rng(0)
    trials = [[sentence(n, 6) for n in rng.integers(20, 40, 24)] for _ in range(50)]
    rare = sentence(length, in_entities)
    frame = Frame(trials, [rare, *(s for members in trials for s in members)])
    assert any(frame.pack([rare, *members[1:]]) for members in trials)
