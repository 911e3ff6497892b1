"""Packs sentences end to end into rows, so that little work goes into padding."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from tfc_jax.data.tokens import Sentence

PADDING = -1

Lengths = Int[np.ndarray, " sentences"]
Grid = Int[np.ndarray, "rows width"]


class Rows(NamedTuple):
    """Packed sentences. A model keeps a row's sentences apart by their numbers in `sentence`."""

    ids: Grid
    roles: Grid
    to_head: Grid
    to_tail: Grid
    position: Grid
    sentence: Grid  # PADDING where there is none


class Spans(NamedTuple):
    """Where each sentence's tokens lie, once rows are flattened into one list of tokens."""

    start: Int[np.ndarray, " sentences"]
    length: Lengths


def pack(lengths: Lengths, width: int) -> list[list[int]]:
    """Deals sentences into few rows of at most `width` tokens, and returns each row's sentences."""
    waiting = sorted((length, number) for number, length in enumerate(lengths.tolist()) if length)
    rows = []
    while waiting:
        length, number = waiting.pop()
        row, room = [number], width - length
        while waiting and waiting[0][0] <= room:
            # Share the room between sentences of a usual length, so that the last one fits tightly.
            share = room // max(1, round(room / waiting[len(waiting) // 2][0]))
            length, number = waiting.pop(max(0, bisect_right(waiting, (share, len(lengths))) - 1))
            row.append(number)
            room -= length
        rows.append(row)
    return rows


def smallest_shape(
    draws: Sequence[Lengths], longest: int, coverage: float, widths: int = 12
) -> tuple[int, int]:
    """The (rows, width) with the fewest cells that holds a share `coverage` of the draws.

    It tries only the narrowest few `widths`, as attention costs more in wide rows.
    """
    narrowest = round_up(max(longest, 64))
    shapes = [
        (int(np.quantile([len(pack(d, width)) for d in draws], coverage, method="higher")), width)
        for width in range(narrowest, narrowest + 4 * widths, 4)
    ]
    return min(shapes, key=lambda shape: shape[0] * shape[1])


def round_up(size: int, multiple: int = 8) -> int:
    return -(-size // multiple) * multiple


def power_of_two(size: int) -> int:
    """The least that is not below `size`."""
    return 1 << (size - 1).bit_length()


def lay_out(
    lengths: Lengths, rows: Sequence[Sequence[int]], shape: tuple[int, int]
) -> tuple[Grid, Grid]:
    """For every cell: the sentence that it belongs to, and its position in that sentence."""
    sentence = np.full(shape, PADDING, np.int32)
    position = np.zeros(shape, np.int32)
    for row, numbers in enumerate(rows):
        start = 0
        for number in numbers:
            end = start + lengths[number]
            sentence[row, start:end] = number
            position[row, start:end] = np.arange(end - start)
            start = end
    return sentence, position


def pack_rows(sentences: Sequence[Sentence], width: int, min_rows: int = 0) -> tuple[Rows, Spans]:
    """Packs sentences for an encoder, and says where to find each of them in its output."""
    rows = pack(np.array([len(sentence) for sentence in sentences]), width)
    return fill_rows(sentences, rows, (max(len(rows), min_rows), width), Rows)


def fill_rows[Packed](
    sentences: Sequence[Int[np.ndarray, "length columns"]],
    rows: Sequence[Sequence[int]],
    shape: tuple[int, int],
    kind: Callable[..., Packed],
) -> tuple[Packed, Spans]:
    """`kind` takes a grid for each column of the sentences, then `position` and `sentence`."""
    lengths = np.array([len(sentence) for sentence in sentences])
    sentence, position = lay_out(lengths, rows, shape)
    order = [number for row in rows for number in row]
    columns = np.zeros((*shape, sentences[0].shape[1]), np.int32)
    columns[sentence != PADDING] = np.concatenate([sentences[number] for number in order])
    start = np.zeros(len(sentences), np.int32)
    start[order] = np.flatnonzero((sentence != PADDING) & (position == 0))
    return kind(*np.moveaxis(columns, -1, 0), position, sentence), Spans(start, lengths)
