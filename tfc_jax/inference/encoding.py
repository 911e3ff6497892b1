"""Runs an encoder over any sentences, in a small set of shapes so that it seldom compiles."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from tfc_jax import devices
from tfc_jax.data.packing import Rows, fill_rows, pack, round_up
from tfc_jax.data.tokens import Sentence
from tfc_jax.progress import progress

ROW_WIDTH = 128
ROWS_PER_DEVICE = 8


def encode_rows(
    encode: Callable[[Any], jax.Array], sentences: Sequence[Sentence], title: str, kind: Any = Rows
) -> Iterator[tuple[int, np.ndarray, int]]:
    """For each sentence, in no order: its number, its row's output, and its start in that row."""
    if not sentences:
        return
    lengths = list(map(len, sentences))
    width = max(min(ROW_WIDTH, round_up(sum(lengths), 16)), round_up(max(lengths), 16))
    if width > ROW_WIDTH:
        width = round_up(width, 64)
    packed = pack(np.array(lengths), width)
    rows, spans = fill_rows(sentences, packed, (len(packed), width), kind)
    items = [kind(*row) for row in zip(*rows, strict=True)]
    outputs = devices.map_batches(encode, items, devices.batch_scale() * ROWS_PER_DEVICE, sizes=8)
    with progress(None, title, total=len(sentences), unit="sentence", leave=False) as bar:
        for numbers, output in zip(packed, outputs, strict=True):
            yield from ((number, output, spans.start[number] % width) for number in numbers)
            bar.update(len(numbers))
