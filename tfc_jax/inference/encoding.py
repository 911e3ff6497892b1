"""Runs an encoder over any sentences, in a small set of shapes so that it seldom compiles."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from tfc_jax import devices
from tfc_jax.data.packing import Lengths, Rows, fill_rows, pack, round_up
from tfc_jax.data.tokens import Sentence
from tfc_jax.progress import progress

ROW_WIDTH = 128
ROWS_PER_DEVICE = 7  # With 8, strides of a power of two would collide in a CPU's cache.


def encode_rows(
    encode: Callable[[Any], jax.Array], sentences: Sequence[Sentence], title: str, kind: Any = Rows
) -> Iterator[tuple[int, np.ndarray, int]]:
    """For each sentence, in no order: its number, its row's output, and its start in that row."""
    lengths = np.array(list(map(len, sentences)), int)
    size = devices.batch_scale() * ROWS_PER_DEVICE
    with progress(None, title, total=len(sentences), unit="sentence", leave=False) as bar:
        for width, packed in _by_width(lengths, size * jax.device_count()).items():
            rows, spans = fill_rows(sentences, packed, (len(packed), width), kind)
            items = [kind(*row) for row in zip(*rows, strict=True)]
            outputs = devices.map_batches(encode, items, size, sizes=8)
            for numbers, output in zip(packed, outputs, strict=True):
                yield from ((number, output, spans.start[number] % width) for number in numbers)
                bar.update(len(numbers))


def _by_width(lengths: Lengths, batch_size: int) -> dict[int, list[list[int]]]:
    """Rows of sentences, each batch of them about as wide as its fullest.

    Sentences of one length, such as a text's pairs, may leave much of every row empty.
    """
    # Attention's work grows with a row's width, so long sentences get rows of their own.
    is_long = lengths > ROW_WIDTH
    long_rows = np.flatnonzero(is_long)[:, None].tolist()
    found: dict[int, list[list[int]]] = {}
    for rows in (pack(lengths * ~is_long, ROW_WIDTH), long_rows):
        rows.sort(key=lambda row: -lengths[row].sum())
        for start in range(0, len(rows), batch_size):
            batch = rows[start : start + batch_size]
            fullest = int(lengths[batch[0]].sum())
            # Each shape is compiled, which pays only for the common ones.
            step = 64 if fullest > ROW_WIDTH else 8 if len(rows) > batch_size else 16
            found.setdefault(round_up(fullest, step), []).extend(batch)
    return found
