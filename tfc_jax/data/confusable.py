"""Training episodes whose classes are hard to tell apart."""

import numpy as np

from tfc_jax.data.corpus import Corpus
from tfc_jax.data.episodes import Draw, Setting

CLUSTER = 4  # classes
NOISE = 0.08


class ConfusableSampler:
    """Draws classes in clusters whose word frequencies correlate."""

    def __init__(self, corpus: Corpus, setting: Setting) -> None:
        self._sampler = corpus.sampler(setting)
        words = [
            np.concatenate([corpus.sentences[n][:, 0] for n in members.tolist()])
            for members in self._sampler.classes
        ]
        size = 1 + max(map(max, words))
        frequencies = np.sqrt([np.bincount(ids, minlength=size) / len(ids) for ids in words])
        frequencies -= frequencies.mean(axis=0)
        frequencies /= np.linalg.norm(frequencies, axis=1, keepdims=True) + 1e-9
        self._likeness = frequencies @ frequencies.T

    def __call__(self, rng: np.random.Generator) -> Draw:
        ways = self._sampler.setting.ways
        chosen: list[int] = []
        while len(chosen) < ways:
            free = np.setdiff1d(np.arange(len(self._likeness)), chosen)
            likeness = self._likeness[rng.choice(free), free] + NOISE * rng.gumbel(size=len(free))
            chosen += free[np.argsort(-likeness)[:CLUSTER]].tolist()
        return self._sampler(rng, rng.permutation(chosen[:ways]).tolist())
