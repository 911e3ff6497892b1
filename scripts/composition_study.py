"""Measures what TFC's composition adds to the marker model, as a residual layer on its vectors.

    python scripts/composition_study.py [--model=small]

The encoder stays as it is. The layer trains on train_wiki, and every model is scored on the same
1-shot episodes of val_wiki, by cosine. The layer starts out changing nothing.
"""

import argparse

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from tfc_jax import storage
from tfc_jax.bundle import Bundle
from tfc_jax.data.episodes import Setting
from tfc_jax.experiments.fewshot import load_corpus
from tfc_jax.inference.matchers import make_matcher
from tfc_jax.main import command_line
from tfc_jax.models.composition import Composition
from tfc_jax.models.markers import COSINE_SCALE

SIZE = 64
STEPS = 300
SEEDS = 3


class Residual(nnx.Module):
    def __init__(self, mode: str, features: int, seed: int) -> None:
        rngs = nnx.Rngs(seed)
        self.composition = Composition(mode, features, SIZE, rngs=rngs)
        self.output = nnx.Param(jnp.zeros((SIZE, features)))

    def __call__(self, support: jax.Array, queries: jax.Array) -> jax.Array:
        """Logits [queries, ways] for one episode."""
        pair = queries[:, None], jnp.broadcast_to(support, (len(queries), *support.shape))
        scale = support.shape[-1] ** 0.5  # to features of variance 1, and back
        changes = self.composition(*(scale * x for x in pair))
        query, classes = (x + c @ self.output / scale for x, c in zip(pair, changes, strict=True))
        return COSINE_SCALE * optax.cosine_similarity(query, classes)


def episodes(bundle: Bundle, split: str, per_relation: int, count: int) -> tuple:
    """The vectors, and the sentence numbers of 5-way 1-shot supports and queries."""
    corpus, matcher = load_corpus(bundle, split).subset(per_relation), make_matcher(bundle)
    vectors = jnp.array(np.array([matcher.summary(e) for e in matcher.encode(corpus.sentences)]))
    sample, rng = corpus.sampler(Setting(5, 1, 1)), np.random.default_rng(0)
    support, queries, _ = map(np.array, zip(*(sample(rng) for _ in range(count)), strict=True))
    return vectors, support[..., 0], queries


@jax.jit
def train(model: Residual, vectors: jax.Array, support: jax.Array, queries: jax.Array) -> Residual:
    optimizer = optax.adamw(optax.cosine_decay_schedule(1e-3, STEPS))

    def loss(model: Residual, numbers: tuple) -> jax.Array:
        logits = jax.vmap(model)(*(vectors[n] for n in numbers))
        return -jax.nn.log_softmax(logits).diagonal(axis1=1, axis2=2).mean()

    def step(carry: tuple, numbers: tuple) -> tuple:
        model, state = carry
        updates, state = optimizer.update(jax.grad(loss)(model, numbers), state, model)
        return (optax.apply_updates(model, updates), state), None

    batches = support.reshape(STEPS, -1, 5), queries.reshape(STEPS, -1, 5)
    return jax.lax.scan(step, (model, optimizer.init(model)), batches)[0][0]


@jax.jit
def accuracy(model: Residual, vectors: jax.Array, *numbers: jax.Array) -> jax.Array:
    logits = jax.lax.map(lambda pair: model(*(vectors[n] for n in pair)), numbers, batch_size=20)
    return 100 * (logits.argmax(axis=-1) == jnp.arange(5)).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="small")
    bundle = Bundle.load(storage.model_folder(parser.parse_args().model), "float32")
    vectors, support, queries = episodes(bundle, "train_wiki", 25, 4 * STEPS)
    validation = episodes(bundle, "val_wiki", 100, 2000)
    print(f"none     {accuracy(Residual('gate', vectors.shape[1], 0), *validation):.2f}")
    for mode in ("gate", "combine"):
        scores = []
        for seed in range(SEEDS):
            order = np.random.default_rng(seed).permutation(len(support))
            model = Residual(mode, vectors.shape[1], seed)
            trained = train(model, vectors, support[order], queries[order])
            scores.append(float(accuracy(trained, *validation)))
        print(f"{mode:<8} {np.mean(scores):.2f}  seeds:", *(f"{score:.2f}" for score in scores))


if __name__ == "__main__":
    with command_line():
        main()
