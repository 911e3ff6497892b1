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
ROWS_PER_DEVICE = 8


def encode_rows(
    encode: Callable[[Any], jax.Array], sentences: Sequence[Sentence], title: str, kind: Any = Rows
) -> Iterator[tuple[int, np.ndarray, int]]:
    """For each sentence, in no order: its number, its row's output, and its start in that row."""
    lengths = np.array(list(map(len, sentences)))
    # Attention's work grows with a row's width, so long sentences get rows of their own.
    is_long = lengths > ROW_WIDTH
    with progress(None, title, total=len(sentences), unit="sentence", leave=False) as bar:
        for chosen in filter(np.any, (~is_long, is_long)):
            width = _width(lengths[chosen])
            packed = pack(lengths * chosen, width)
            rows, spans = fill_rows(sentences, packed, (len(packed), width), kind)
            items = [kind(*row) for row in zip(*rows, strict=True)]
            size = devices.batch_scale() * ROWS_PER_DEVICE
            outputs = devices.map_batches(encode, items, size, sizes=8)
            for numbers, output in zip(packed, outputs, strict=True):
                yield from ((number, output, spans.start[number] % width) for number in numbers)
                bar.update(len(numbers))


def _width(lengths: Lengths) -> int:
    if lengths.max() > ROW_WIDTH:
        return round_up(int(lengths.max()), 64)
    return min(ROW_WIDTH, round_up(int(lengths.sum()), 16))
