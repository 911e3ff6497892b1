"""The paper's model at inference."""

from collections.abc import Sequence
from functools import partial

import jax
import numpy as np
from jaxtyping import Array, Float

from tfc_jax import devices
from tfc_jax.data.episodes import Draw, Episode, EpisodeLayout
from tfc_jax.data.packing import Spans, power_of_two
from tfc_jax.inference.episode_matcher import EpisodeMatcher
from tfc_jax.inference.scores import Encoded
from tfc_jax.models.tfc import Tfc
from tfc_jax.progress import progress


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
        layout = EpisodeLayout(draws, lengths, coarse=coarse)
        episodes = [layout(draw, spans) for draw in draws]
        run = partial(_each, method, self._model, devices.replicate(states))
        outputs = devices.map_batches(run, episodes, self._batch_size(draws, coarse))
        title = "" if coarse else "Scoring"
        return list(progress(outputs, title, total=len(draws), unit="episode", leave=False))


@jax.jit(static_argnames="method")
def _each(
    method: str, model: Tfc, states: Float[Array, "tokens filters"], episodes: Episode
) -> Float[Array, "episodes queries outputs"]:
    return jax.vmap(partial(getattr(model, method), states))(episodes)
