"""The paper's model at inference."""

from collections.abc import Iterator, Sequence
from functools import partial

import jax
import numpy as np
from jaxtyping import Array, Float

from tfc_jax import devices
from tfc_jax.compilation import compiled
from tfc_jax.data.episodes import Draw, Episode, EpisodeLayout
from tfc_jax.data.packing import Lengths, Spans, power_of_two
from tfc_jax.inference.episode_matcher import EpisodeMatcher
from tfc_jax.inference.scores import Encoded
from tfc_jax.models.tfc import Tfc
from tfc_jax.progress import progress

TIGHT_COVERAGE = 0.85
DRAWS_FOR_TIGHT_LAYOUT = 200
PAIRS_FOR_TWO_LAYOUTS = 1000  # Less work does not repay a second compilation.


class TfcMatcher(EpisodeMatcher):
    """An encoded sentence is a state for each of its tokens."""

    def _cut(self, row: np.ndarray, start: int, length: int) -> Encoded:
        return row[start : start + length]

    def _padded_ways(self, ways: int) -> int:
        return power_of_two(ways)

    def _run(
        self, method: str, encoded: Sequence[Encoded], draws: Sequence[Draw], coarse: bool
    ) -> list[np.ndarray]:
        lengths = np.array([len(states) for states in encoded])
        spans = Spans((lengths.cumsum() - lengths).astype(np.int32), lengths)
        states = np.concatenate(encoded)
        if coarse:
            states = np.pad(
                states, ((0, power_of_two(max(len(states), 4096)) - len(states)), (0, 0))
            )
        each = compiled(_each, static=("method",))
        run = partial(each, method, self._model, devices.replicate(states))
        outputs: dict[int, np.ndarray] = {}
        title = "" if coarse else "Scoring"
        with progress(None, title, total=len(draws), unit="episode", leave=False) as bar:
            for layout, fitting in _layouts(draws, lengths, coarse):
                episodes = [layout(draw, spans) for draw in fitting.values()]
                size = self._batch_size(list(fitting.values()), coarse)
                results = devices.map_batches(run, episodes, size)
                for number, result in zip(fitting, results, strict=True):
                    outputs[number] = result
                    bar.update()
        return [outputs[number] for number in range(len(draws))]


def _layouts(
    draws: Sequence[Draw], lengths: Lengths, coarse: bool
) -> Iterator[tuple[EpisodeLayout, dict[int, Draw]]]:
    """Each layout with its draws, by number. One sized for the longest is largely padding."""
    rest = dict(enumerate(draws))
    is_large = len(draws) * draws[0].pairs >= PAIRS_FOR_TWO_LAYOUTS
    # An accelerator works through padding sooner than the host can find a tighter layout.
    if is_large and not coarse and jax.default_backend() == "cpu":
        tight = EpisodeLayout(draws[:DRAWS_FOR_TIGHT_LAYOUT], lengths, TIGHT_COVERAGE)
        yield tight, {n: rest.pop(n) for n, draw in enumerate(draws) if tight.fits(draw, lengths)}
    if rest:
        yield EpisodeLayout(list(rest.values()), lengths, coarse=coarse), rest


def _each(
    method: str, model: Tfc, states: Float[Array, "tokens filters"], episodes: Episode
) -> Float[Array, "episodes queries outputs"]:
    return jax.vmap(partial(getattr(model, method), states))(episodes)
