"""The paper's model at inference."""

from collections.abc import Callable, Sequence
from functools import partial

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from tfc_jax import devices
from tfc_jax.data.episodes import Draw, Episode, EpisodeLayout
from tfc_jax.data.packing import PADDING, Rows, Spans, power_of_two
from tfc_jax.data.tokens import Sentence
from tfc_jax.inference.encoding import encode_rows
from tfc_jax.inference.scores import Encoded, Scores, Texts, products, rivals, unit
from tfc_jax.models.tfc import Tfc
from tfc_jax.progress import progress

PAIRS_PER_DEVICE = 256  # of a query and a support sentence


class TfcMatcher:
    """An encoded sentence is a state for each of its tokens."""

    reads_text = False

    def __init__(self, model: Tfc) -> None:
        self._model = model

    def encode(self, sentences: Sequence[Sentence], title: str = "") -> list[Encoded]:
        def states(rows: Rows) -> Float[Array, "rows width filters"]:
            return _convolve(self._model, self._model.embedder(rows), rows)

        encoded = {
            number: row[start : start + len(sentences[number])]
            for number, row, start in encode_rows(states, sentences, title)
        }
        return [encoded[number] for number in range(len(sentences))]

    def fit(
        self, classes: Sequence[Sequence[Encoded]], texts: Texts
    ) -> Callable[[Sequence[Encoded]], Scores]:
        examples = [example for members in classes for example in members]
        counts = np.array([len(members) for members in classes])
        # Padded to powers of two, most support sets share a few compiled shapes.
        support = np.full([power_of_two(int(n)) for n in (len(counts), counts.max())], PADDING)
        support[: len(counts)][np.arange(support.shape[1]) < counts[:, None]] = range(len(examples))

        def score(queries: Sequence[Encoded]) -> Scores:
            numbers = len(examples) + np.arange(len(queries))[:, None]
            draws = [Draw(support, query, np.zeros(1, int)) for query in numbers]
            logits = self._logits([*examples, *queries], draws, coarse=True)
            return _scores(np.concatenate(logits)[:, : len(counts)], counts)

        return score

    def episodes(
        self, encoded: Sequence[Encoded], draws: Sequence[Draw], texts: Sequence[Texts] = ()
    ) -> Scores:
        counts = np.array([(draw.support != PADDING).sum(axis=1) for draw in draws])
        return _scores(np.stack(self._logits(encoded, draws, coarse=False)), counts)

    def summary(self, encoded: Encoded) -> Float[np.ndarray, " features"]:
        return unit(encoded.max(axis=0))

    def _logits(
        self, encoded: Sequence[Encoded], draws: Sequence[Draw], coarse: bool
    ) -> list[Float[np.ndarray, "queries ways"]]:
        lengths = np.array([len(states) for states in encoded])
        spans = Spans((lengths.cumsum() - lengths).astype(np.int32), lengths)
        states = np.concatenate(encoded)
        if coarse:
            states = np.pad(
                states, ((0, power_of_two(max(len(states), 4096)) - len(states)), (0, 0))
            )
        layout = EpisodeLayout(draws, lengths, coarse=coarse)
        episodes = [layout(draw, spans) for draw in draws]
        pairs = draws[0].support.size * len(draws[0].query)
        size = max(1, devices.batch_scale() * PAIRS_PER_DEVICE // pairs)
        size = min(
            size, devices.batch_scale() * 4 if coarse else -(-len(draws) // jax.device_count())
        )
        score = partial(_score, self._model, devices.replicate(states))
        logits = devices.map_batches(score, episodes, size)
        title = "" if coarse else "Scoring"
        return list(progress(logits, title, total=len(draws), unit="episode", leave=False))


def _scores(
    logits: Float[np.ndarray, "*episodes queries ways"], counts: Int[np.ndarray, "*episodes ways"]
) -> Scores:
    conditions = [np.ones(counts.shape), counts**-0.5]
    # The logits are far from 0, so a class with no rival is its own.
    runner_up = rivals(logits) if logits.shape[-1] > 1 else logits
    traits = np.stack(conditions, axis=-1).mean(axis=-2, keepdims=True)
    traits = traits.repeat(logits.shape[-2], axis=-2)
    return Scores(logits, traits, products([1.0, logits, runner_up], conditions))


@jax.jit
def _convolve(
    model: Tfc, words: Float[Array, "rows width features"], rows: Rows
) -> Float[Array, "rows width filters"]:
    return model.cnn(words, rows)


@jax.jit
def _score(
    model: Tfc, states: Float[Array, "tokens filters"], episodes: Episode
) -> Float[Array, "episodes queries ways"]:
    return jax.vmap(partial(model.score, states))(episodes)
