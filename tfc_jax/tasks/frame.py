"""The one shape that a run's episodes share, so that its step compiles once."""

import math
from collections.abc import Callable, Sequence
from itertools import chain

import numpy as np

from tfc_jax.data.packing import Rows, Spans, pack_rows, round_up, smallest_shape
from tfc_jax.data.tokens import PLAIN, Sentence
from tfc_jax.models.bert import Wanted
from tfc_jax.models.markers import most_read, read_first

# It is sized for these shares of episodes, so it has little padding. The others are drawn again.
COVERAGE = 0.5
READ_COVERAGE = 0.9  # for a last layer that runs only on the tokens that are read
RARE_COVERAGE = 0.1  # of those with the longest sentence or entities, so that these train too

Trials = Sequence[Sequence[Sentence]]  # some episodes' sentences


class Frame:
    def __init__(self, trials: Trials, corpus: Sequence[Sentence]) -> None:
        longest = max(map(len, chain(corpus, *trials)))

        def with_most(measure: Callable[[Sentence], int]) -> Trials:
            rare = max(corpus, key=measure)
            return [[rare, *members[1:]] for members in trials]

        def shape(trials: Trials, coverage: float) -> tuple[int, int]:
            lengths = [np.array(list(map(len, members))) for members in trials]
            return smallest_shape(lengths, longest, coverage)

        def read(trials: Trials, coverage: float) -> int:
            counts = [most_read(pack_rows(members, self._width)[0]) for members in trials]
            return round_up(int(np.quantile(counts, coverage, method="higher")))

        shapes = shape(trials, COVERAGE), shape(with_most(len), RARE_COVERAGE)
        self._rows, self._width = max(shapes, key=math.prod)
        crowded = with_most(lambda sentence: int(np.sum(sentence[:, 1] != PLAIN)))
        self._read = max(read(trials, READ_COVERAGE), read(crowded, RARE_COVERAGE))

    def pack(self, members: Sequence[Sentence]) -> tuple[Rows, Spans] | None:
        """None if they do not fit."""
        if max(map(len, members)) > self._width:
            return None
        rows, spans = pack_rows(members, self._width, self._rows)
        fits = len(rows.ids) == self._rows and most_read(rows) <= self._read
        return (rows, spans) if fits else None

    def wanted(self, rows: Rows) -> Wanted:
        """The tokens that the markers' readout needs."""
        return read_first(rows)[0][:, : self._read]
