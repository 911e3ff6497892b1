"""Measures what reading only the tokens near the entities costs in accuracy.

    python scripts/context_study.py [--model=base] [--contexts 5 6] [--splits val_wiki extract]

Every context gets the same episodes, or for `extract` the same sentences of CrossRE's dev.
"""

import argparse
import random
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from tfc_jax import RelationClassifier
from tfc_jax.data.episodes import Setting
from tfc_jax.data.example import Example
from tfc_jax.data.pairs import Entity
from tfc_jax.data.sources import load_examples
from tfc_jax.evaluation.encoded import EncodedCorpus
from tfc_jax.evaluation.trials import draw_trials, labels_of
from tfc_jax.experiments.fewshot import load_corpus
from tfc_jax.inference.matchers import make_matcher
from tfc_jax.main import command_line

SETTINGS = [Setting(ways, shots, 5) for ways in (5, 10) for shots in (1, 5)]
QUERIES = 100_000
TEXTS = 200
RESAMPLES = 1000

# For each sentence, its share of a score's numerator and of its denominator.
Tallies = dict[str, np.ndarray]


def on_episodes(classifier: RelationClassifier, split: str) -> Tallies:
    bundle = classifier.bundle
    corpus = load_corpus(bundle, split)
    corpus = corpus.subset(100) if split == "val_semeval" else corpus
    print(f"{split}, context {bundle.tokenize.context}: {corpus.lengths.mean():.1f} tokens")
    encoded, tallies = EncodedCorpus(corpus, make_matcher(bundle), bundle.tokenize), {}
    for setting in SETTINGS:
        trials = draw_trials(corpus, corpus.sampler(setting), QUERIES)
        queries = np.concatenate([trial.draw.query for trial in trials])
        right = encoded.score(trials, "").logits.argmax(axis=1) == labels_of(trials).ravel()
        tallies[str(setting)] = np.c_[np.bincount(queries, right), np.bincount(queries)]
    return tallies


def on_extraction(classifier: RelationClassifier) -> Tallies:
    """Micro-F1 over all pairs, from five examples of each label."""
    train, by_text = load_examples("crossre_train"), defaultdict(list)
    random.Random(0).shuffle(train)
    labels = sorted({example.label for example in train})
    classifier.fit([e for label in labels for e in [e for e in train if e.label == label][:5]])
    for pair in load_examples("crossre_dev", all_pairs=True):
        by_text[pair.text].append(pair)

    def tally(pairs: Sequence[Example]) -> tuple[int, int]:
        text, spans = pairs[0].text, {span for pair in pairs for span in (pair.head, pair.tail)}
        relations = classifier.extract(text, [Entity(text[a:b], a, b) for a, b in spans])
        found = {(r.head[1:3], r.tail[1:3], r.label) for r in relations}
        gold = {(pair.head, pair.tail, label) for pair in pairs for label in pair.labels}
        return 2 * len(found & gold), len(found) + len(gold)

    texts = random.Random(0).sample(list(by_text.values()), TEXTS)
    return {"micro-F1": np.array(list(map(tally, texts)))}


def change(whole: np.ndarray, near: np.ndarray) -> str:
    """With a 95% interval, from a paired bootstrap over the sentences."""
    resampled = np.random.default_rng(0).integers(len(whole), size=(RESAMPLES, len(whole)))

    def score(tallies: np.ndarray) -> np.ndarray:
        return 100 * np.divide(*tallies.sum(axis=-2).T)

    spread = (score(near[resampled]) - score(whole[resampled])).std()
    return f"{score(whole):.2f} {score(near) - score(whole):+.2f} ± {1.96 * spread:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="base")
    parser.add_argument("--contexts", type=int, nargs="+", default=[5])
    splits = ["val_wiki", "val_semeval", "val_pubmed", "extract"]
    parser.add_argument("--splits", nargs="+", default=splits)
    options = parser.parse_args()

    def measure(split: str, context: int) -> Tallies:
        classifier = RelationClassifier.load(options.model, context=context)
        return on_extraction(classifier) if split == "extract" else on_episodes(classifier, split)

    for split in options.splits:
        whole = measure(split, 0)
        for context in options.contexts:
            for name, near in measure(split, context).items():
                print(f"  {split}, {name}, context {context}: {change(whole[name], near)}")


if __name__ == "__main__":
    with command_line():
        main()
