"""Training the paper's model in two stages: the encoder alone, and then all of it."""

from collections.abc import Sequence

import numpy as np
from flax import nnx
from ml_collections import ConfigDict

from tfc_jax import devices
from tfc_jax.data.tokens import Sentence
from tfc_jax.inference.encoding import encode_rows
from tfc_jax.models.linear import folded
from tfc_jax.models.tfc import Tfc
from tfc_jax.training.step import Batch, Task, Trainer

SENTENCES = 512  # to which the CNN is fitted


class StagedTrainer(Trainer):
    """A head that learns beside the encoder keeps only what tells the training relations apart.

    So it waits, and starts from the directions in which the trained encoder's entities vary most.
    """

    def __init__(
        self, model: Tfc, task: Task, config: ConfigDict, seed: int, sentences: Sequence[Sentence]
    ) -> None:
        super().__init__(model, task, config, seed)
        self._untrained, self._is_ready = nnx.clone(model), False
        chosen = np.random.default_rng(seed).permutation(len(sentences))[:SENTENCES]
        self._sentences = [sentences[number] for number in chosen.tolist()]

    def batch(self, step: int) -> Batch:
        batch = super().batch(step)
        is_alone = step <= self.head_delay
        return batch._replace(items=batch.items._replace(episode=None)) if is_alone else batch

    def prepare(self, step: int) -> None:
        if step <= self.head_delay or self._is_ready:
            return
        self._is_ready = True
        # A run that is resumed with fewer steps may be past the delay, with no fit yet.
        if step > self.head_delay + 1 and self._is_fitted():
            return
        model = nnx.clone(self._untrained)  # An extended run may have trained its head before.
        model.embedder = self.model.embedder
        entities = np.empty((len(self._sentences), 2, model.embedder.features))
        encoder = devices.replicate(folded(model.embedder))
        for number, row, start in encode_rows(encoder, self._sentences, "Fitting the CNN"):
            is_inside = self._sentences[number][:, 2:].T == 0
            states = row[start : start + is_inside.shape[1]]
            entities[number] = [states[tokens].mean(axis=0) for tokens in is_inside]
        model.cnn.fit(np.concatenate(entities))
        self.state["params"] = devices.replicate(nnx.as_pure(nnx.state(model, nnx.Param)))

    def _is_fitted(self) -> bool:
        now = self.state["params"]["cnn"]["conv"]["window"]["kernel"]
        return not np.array_equal(now, self._untrained.cnn.conv.window.kernel[...])
