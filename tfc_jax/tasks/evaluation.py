"""Few-shot evaluation. Each sentence is encoded once, and episodes index the result."""

import logging
import math
from collections.abc import Sequence
from functools import partial

import jax
import numpy as np
from flax import nnx
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from tfc_jax.data.corpus import Corpus
from tfc_jax.data.episodes import Draw, Episode, EpisodeLayout, Setting
from tfc_jax.data.packing import Rows, pack_rows, round_up
from tfc_jax.data.tokens import Sentence
from tfc_jax.errors import UserError
from tfc_jax.models.linear import folded
from tfc_jax.models.tfc import Tfc
from tfc_jax.progress import progress
from tfc_jax.reports.results import Result, accuracy
from tfc_jax.training import devices

log = logging.getLogger(__name__)

ROW_WIDTH = 128


class Evaluation:
    """Accuracy on a corpus, in each of the config's settings that it is large enough for."""

    def __init__(self, corpus: Corpus, config: ConfigDict) -> None:
        self._corpus = corpus
        self.episodes: dict[Setting, list[Draw]] = {}
        problems = []
        for ways, shots in config.settings:
            setting = Setting(ways, shots, config.queries_per_class)
            try:
                sample = corpus.sampler(setting)
            except UserError as error:
                problems.append(error)
                continue
            rng = np.random.default_rng(setting)  # Every model gets the same episodes.
            count = max(2, math.ceil(config.queries / (ways * setting.queries)))
            self.episodes[setting] = [sample(rng) for _ in range(count)]
        if not self.episodes:
            raise problems[0]
        for problem in problems:
            log.warning("Skipping a setting. %s.", problem)

    def __call__(self, model: Tfc) -> list[Result]:
        scorer = EpisodeScorer(model, self._corpus.sentences)
        results = []
        for setting, draws in self.episodes.items():
            answers = scorer(draws, str(setting)).argmax(axis=-1)
            correct = answers == [draw.labels for draw in draws]
            results.append(accuracy(self._corpus.name, str(setting), correct))
        return results


class EpisodeScorer:
    """Encodes sentences, then scores any number of episodes drawn from them."""

    def __init__(self, model: Tfc, sentences: Sequence[Sentence]) -> None:
        self._graph, state = nnx.split(folded(model))
        self._state = devices.replicate(state)
        rows, self._spans = pack_rows(sentences, max(ROW_WIDTH, round_up(max(map(len, sentences)))))
        items = [Rows(*row) for row in zip(*rows, strict=True)]
        states = devices.map_batches(
            partial(_encode, self._graph, self._state), items, _batch_scale() * 8
        )
        self._states = devices.replicate(
            np.concatenate(
                list(progress(states, "Encoding", total=len(items), unit="row", leave=False))
            )
        )

    def __call__(
        self, draws: Sequence[Draw], title: str = "Scoring"
    ) -> Float[np.ndarray, "episodes queries ways"]:
        """The logits of episodes that all have the same numbers of ways, shots and queries."""
        layout = EpisodeLayout(draws, self._spans.length)
        episodes = [layout(draw, self._spans) for draw in draws]
        pairs = draws[0].support.size * len(draws[0].query)
        score = partial(_score, self._graph, self._state, self._states)
        logits = devices.map_batches(score, episodes, max(1, _batch_scale() * 256 // pairs))
        return np.stack(
            list(progress(logits, title, total=len(draws), unit="episode", leave=False))
        )


def _batch_scale() -> int:
    """A CPU is fastest on batches that fit its cache, and an accelerator on large ones."""
    return 1 if jax.default_backend() == "cpu" else 32


@partial(jax.jit, static_argnums=0)
def _encode(
    graph: nnx.GraphDef[Tfc], state: nnx.State, rows: Rows
) -> Float[Array, "rows width filters"]:
    return devices.gather(nnx.merge(graph, state).encode(rows).reshape(*rows.ids.shape, -1))


@partial(jax.jit, static_argnums=0)
def _score(
    graph: nnx.GraphDef[Tfc],
    state: nnx.State,
    states: Float[Array, "tokens filters"],
    episodes: Episode,
) -> Float[Array, "episodes queries ways"]:
    return devices.gather(jax.vmap(partial(nnx.merge(graph, state).score, states))(episodes))
