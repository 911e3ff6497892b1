"""Looks for what keeps composition from helping, by training Proto over GloVe in several ways.

    python scripts/task_embedding_study.py

It prints 5-way accuracy, at 1 and 5 shots, on the training relations and on val_wiki. TFC_DATA must
hold GloVe.
"""

import logging
from collections.abc import Callable

import jax
from flax import nnx

from tfc_jax.config import load_config
from tfc_jax.evaluation.encoded import EncodedCorpus
from tfc_jax.evaluation.episodic import Evaluation
from tfc_jax.experiments.fewshot import load_corpora, make_task
from tfc_jax.experiments.setup import build, make_trainer
from tfc_jax.inference.matchers import make_matcher
from tfc_jax.main import command_line
from tfc_jax.models.composition import Composition, TaskEmbedding, Vectors

SHORT = {
    "train.steps": "1000",
    "evaluation.settings": "((5, 1), (5, 5))",
    "evaluation.queries": "4000",
}
FEW_WAYS = {"episode.ways": "5", "train.batch_size": "3"}  # about as many sentences in a step
FIVE_SHOTS = {"episode.ways": "7", "episode.shots": "5"}

Change = Callable[[Composition], None]


class Scaled(nnx.Module):
    def __init__(self, embedding: TaskEmbedding, factor: float) -> None:
        self.embedding, self.factor = embedding, factor

    def __call__(self, query: Vectors, prototypes: Vectors, present: jax.Array) -> jax.Array:
        return self.embedding(self.factor * query, self.factor * prototypes, present)


def scale(factor: float) -> Change:
    """With 0 the task embedding is a learned constant, which knows nothing of the episode."""

    def change(composition: Composition) -> None:
        composition.task_embedding = Scaled(composition.task_embedding, factor)

    return change


def randomise(composition: Composition) -> None:
    kernel = composition.project.kernel
    kernel[...] = nnx.initializers.lecun_normal()(jax.random.key(0), kernel.shape)


TRIALS: list[tuple[str, dict[str, str], Change | None]] = [
    ("as shipped", {}, None),
    ("trained on 5 ways", FEW_WAYS, None),
    ("trained on 5 shots", FIVE_SHOTS, None),
    ("constant task embedding", {}, scale(0)),
    ("task embedding times 0.1", {}, scale(0.1)),
    ("random projection", {}, randomise),
]


def main() -> None:
    corpora = {}
    for name, overrides, change in TRIALS:
        for mode in ("gate", "combine") if change else ("none", "gate", "combine"):
            config = load_config(f"proto:{mode}", SHORT | overrides)
            bundle = build(config)
            corpora = corpora or load_corpora(bundle, config)
            if change:
                change(bundle.model.composition)
            trainer = make_trainer(bundle, make_task(bundle, corpora["train"], config), config)
            for step in range(1, config.train.steps + 1):
                trainer.step(trainer.batch(step))
            bundle.model, cells = trainer.model, []
            for corpus in (corpora["train"].subset(100), corpora["validation"]):
                encoded = EncodedCorpus(corpus, make_matcher(bundle), bundle.tokenize)
                found = Evaluation(corpus, config.evaluation)(encoded, {})
                cells += [corpus.name, *(f"{r.value:.1f} ± {r.ci95:.1f}" for r in found)]
            print(f"{name:<26}{mode:<9}", *cells, sep="  ", flush=True)


if __name__ == "__main__":
    with command_line():
        logging.getLogger("tfc_jax").setLevel(logging.WARNING)
        main()
