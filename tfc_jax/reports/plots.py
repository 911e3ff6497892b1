"""Draws the figures of `tfc plot`, with a panel for each run."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import matplotlib
import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from tfc_jax import storage

Curves = Mapping[str, Mapping[int, float]]  # each scalar by step

SHAPES = "os^DvP*Xph"
LONGEST_NAME = 28  # characters


class Points(NamedTuple):
    places: Float[np.ndarray, "points 2"]
    colours: Sequence[str]  # a group for each point
    shapes: Sequence[str] = ()


class Answers(NamedTuple):
    truth: Sequence[str]
    predicted: Sequence[str]


@contextmanager
def _figure(path: Path, panels: int, size: tuple[float, float]) -> Iterator[list[Axes]]:
    columns = min(panels, 3)
    rows = -(-panels // columns)
    # A dollar sign in a label is not mathematics.
    with matplotlib.rc_context({"text.parse_math": False}), storage.replacing(path) as partial:
        figure = Figure((size[0] * columns, size[1] * rows), layout="constrained")
        yield [figure.add_subplot(rows, columns, number + 1) for number in range(panels)]
        figure.savefig(partial, format="png", dpi=110)


def draw[Panel](
    path: Path, title: str, panels: Mapping[str, Panel], paint: Callable[[Axes, Panel], None]
) -> None:
    with _figure(path, len(panels), (6.4, 5.6)) as axes:
        for axis, (name, panel) in zip(axes, panels.items(), strict=True):
            axis.set_title(f"{title}\n{name}", fontsize=10, wrap=True)
            paint(axis, panel)


def scatter(axis: Axes, points: Points) -> None:
    names = sorted(set(points.colours))
    palette = matplotlib.color_sequences["tab10" if len(names) <= 10 else "tab20"]
    colours = dict(zip(names, cycle(palette)))
    shapes = dict(zip(sorted(set(points.shapes)), cycle(SHAPES)))
    for shape, marker in (shapes or {"": "o"}).items():
        chosen = [n for n in range(len(points.places)) if not shapes or points.shapes[n] == shape]
        paints = [colours[points.colours[n]] for n in chosen]
        x, y = points.places[chosen].T
        axis.scatter(x, y, c=paints, marker=marker, s=16, alpha=0.7, lw=0)
    keys = [Line2D([], [], color=colour, marker="o", ls="") for colour in colours.values()]
    keys += [Line2D([], [], color="grey", marker=marker, ls="") for marker in shapes.values()]
    axis.legend(
        keys,
        [_short(name) for name in (*colours, *shapes)],
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        ncols=3,
        frameon=False,
        fontsize=9,
    )
    axis.set(xticks=[], yticks=[])


def confusion(axis: Axes, answers: Answers) -> None:
    names = sorted({*answers.truth, *answers.predicted})
    pairs = Counter(zip(*answers, strict=True))
    counts = np.array([[pairs[truth, given] for given in names] for truth in names])
    shares = 100 * counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axis.imshow(shares, cmap="Blues", vmin=0, vmax=100)
    for (row, column), share in np.ndenumerate(shares):
        if share >= 5 and len(names) <= 25:
            colour = "white" if share > 60 else "black"
            axis.text(column, row, f"{share:.0f}", ha="center", va="center", size=7, color=colour)
    axis.set_xticks(range(len(names)), map(_short, names), rotation=90, fontsize=8)
    axis.set_yticks(range(len(names)), map(_short, names), fontsize=8)
    axis.set(xlabel="predicted", ylabel="true")


def draw_curves(path: Path, runs: Mapping[str, Curves]) -> None:
    with _figure(path, 2, (6.4, 4.4)) as (left, right):
        lines = []
        for curves in runs.values():
            losses, scores = curves.get("train/loss", {}), curves.get("validation/score", {})
            window = np.ones(max(1, len(losses) // 30))
            steps, means = (
                np.convolve(list(x) or [np.nan], window / len(window), "valid")
                for x in (losses, losses.values())
            )
            lines += left.plot(steps, means)
            right.plot(list(scores), list(scores.values()), marker="o")
        left.set(xlabel="step", title="Training loss (moving mean)")
        right.set(xlabel="step", title="Validation score")
        left.legend(lines, list(runs), fontsize=8)


def _short(name: str) -> str:
    return name if len(name) <= LONGEST_NAME else name[: LONGEST_NAME - 1] + "…"
