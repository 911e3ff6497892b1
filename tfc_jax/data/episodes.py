"""Draws N-way K-shot episodes, and lays them out as indices into encoded tokens."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from tfc_jax.data.packing import (
    PADDING,
    Grid,
    Lengths,
    Spans,
    lay_out,
    pack,
    power_of_two,
    round_up,
    smallest_shape,
)
from tfc_jax.errors import UserError

NONE = -1  # the label of a query that belongs to none of its episode's classes


class Setting(NamedTuple):
    ways: int
    shots: int
    queries: int  # per class

    def __str__(self) -> str:
        return f"{self.ways}-way-{self.shots}-shot"


class Draw(NamedTuple):
    """An episode as sentence numbers. PADDING fills up a class that has fewer examples."""

    support: Int[np.ndarray, "ways shots"]
    query: Int[np.ndarray, " queries"]
    labels: Int[np.ndarray, " queries"]

    @property
    def pairs(self) -> int:
        """Of a query and a support sentence."""
        return self.support.size * len(self.query)

    def renumbered(self) -> tuple[Int[np.ndarray, " members"], Draw]:
        """The sentences that the draw uses, and the draw as places in that list."""
        members = np.union1d(self.support[self.support != PADDING], self.query)
        support = np.where(self.support == PADDING, PADDING, members.searchsorted(self.support))
        return members, Draw(support, members.searchsorted(self.query), self.labels)


class EpisodeSampler:
    """Draws from the relations that have enough examples for the setting."""

    def __init__(self, labels: Sequence[str | None], setting: Setting) -> None:
        members = defaultdict(list)
        for number, label in enumerate(labels):
            if label is not None:
                members[label].append(number)
        needed = setting.shots + setting.queries
        self.setting = setting
        self.classes = [np.array(m) for _, m in sorted(members.items()) if len(m) >= needed]
        self.left_out = sorted(label for label, m in members.items() if len(m) < needed)
        if len(self.classes) < setting.ways:
            raise UserError(
                f"{setting} needs {setting.ways} relations with at least {needed} examples each, "
                f"but there are {len(self.classes)}"
            )

    def __call__(self, rng: np.random.Generator, classes: Sequence[int] = ()) -> Draw:
        """The `classes` are places in `self.classes`, and by default are drawn too."""
        ways, shots, queries = self.setting
        classes = classes or rng.choice(len(self.classes), ways, replace=False).tolist()
        drawn = np.array(
            [rng.choice(self.classes[c], shots + queries, replace=False) for c in classes]
        )
        return Draw(drawn[:, :shots], drawn[:, shots:].ravel(), np.arange(ways).repeat(queries))


class Side(NamedTuple):
    """The support set or the queries, as indices into a list of encoded tokens, in two layouts."""

    tokens: Grid  # packed into rows
    sentence: Grid  # the sentence of each of those cells, or PADDING
    groups: Int[np.ndarray, "groups length"]  # a row per class or per query, then PADDING


class Episode(NamedTuple):
    support: Side
    query: Side
    present: Bool[np.ndarray, "ways shots"]
    labels: Int[np.ndarray, " queries"]


class SideShape(NamedTuple):
    rows: int
    width: int
    group_length: int


class EpisodeLayout:
    """Array shapes that many episodes share, so that one compilation serves them all."""

    def __init__(
        self,
        draws: Sequence[Draw],
        lengths: Lengths,
        coverage: float = 1.0,
        longest: int = 0,
        coarse: bool = False,
    ) -> None:
        """With `coverage` below 1 the shapes are tighter, and some draws do not fit.

        They leave room for a sentence of the `longest` length even so.
        `coarse` shapes are powers of two, so that other draws are likely to share them too.
        """

        def enough(needs: list[int]) -> int:
            # These cost less than rows do, so they turn away fewer draws.
            return max(longest, int(np.quantile(needs, (2 + coverage) / 3, method="higher")))

        self._shapes = []
        for side in zip(*map(_grouped, draws), strict=True):
            sizes = [_lengths(groups, lengths) for groups in side]
            width = enough([size.max() for size in sizes])
            group_length = enough([size.sum(axis=1).max() for size in sizes])
            flat = [size.ravel() for size in sizes]
            if coarse:
                rows, width = smallest_shape(flat, power_of_two(width), coverage=1.0, widths=1)
                shape = SideShape(power_of_two(rows), width, power_of_two(max(group_length, 64)))
            else:
                rows, width = smallest_shape(flat, width, coverage, 12 if coverage < 1 else 1)
                shape = SideShape(rows, width, round_up(group_length))
            self._shapes.append(shape)

    def fits(self, draw: Draw, lengths: Lengths) -> bool:
        sizes = [_lengths(groups, lengths) for groups in _grouped(draw)]
        return all(
            size.max() <= shape.width
            and size.sum(axis=1).max() <= shape.group_length
            and len(pack(size.ravel(), shape.width)) <= shape.rows
            for size, shape in zip(sizes, self._shapes, strict=True)
        )

    def __call__(self, draw: Draw, spans: Spans) -> Episode:
        support, query = (
            _side(groups, spans, shape)
            for groups, shape in zip(_grouped(draw), self._shapes, strict=True)
        )
        return Episode(support, query, draw.support != PADDING, draw.labels)


def _grouped(draw: Draw) -> list[Int[np.ndarray, "groups members"]]:
    return [draw.support, draw.query[:, None]]


def _lengths(
    groups: Int[np.ndarray, "groups members"], lengths: Lengths
) -> Int[np.ndarray, "groups members"]:
    return np.where(groups == PADDING, 0, lengths[groups])


def _side(groups: Int[np.ndarray, "groups members"], spans: Spans, shape: SideShape) -> Side:
    starts, lengths = spans.start[groups.ravel()], _lengths(groups, spans.length).ravel()

    def indices(rows: Sequence[Sequence[int]], size: tuple[int, int]) -> tuple[Grid, Grid]:
        sentence, position = lay_out(lengths, rows, size)
        return np.where(sentence == PADDING, PADDING, starts[sentence] + position), sentence

    tokens, sentence = indices(pack(lengths, shape.width), (shape.rows, shape.width))
    by_group = list(np.arange(groups.size).reshape(groups.shape))
    joined, _ = indices(by_group, (len(groups), shape.group_length))
    return Side(tokens, sentence, joined)
