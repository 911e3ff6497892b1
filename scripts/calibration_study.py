"""Measures a model's calibration from few classes and examples to many.

    python scripts/calibration_study.py [--model=base]

It pools 100 sentences of each of the 33 relations of val_wiki and val_semeval.
"""

import argparse

from ml_collections import ConfigDict

from tfc_jax import devices, storage
from tfc_jax.bundle import Bundle
from tfc_jax.data.corpus import Corpus
from tfc_jax.evaluation.encoded import EncodedCorpus
from tfc_jax.evaluation.episodic import Evaluation
from tfc_jax.experiments.fewshot import load_corpus
from tfc_jax.inference.matchers import make_matcher
from tfc_jax.main import command_line
from tfc_jax.reports.results import table

SETTINGS = ((2, 1), (2, 50), (5, 20), (16, 1), (33, 1), (33, 5), (33, 20))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="base")
    bundle = Bundle.load(storage.model_folder(parser.parse_args().model), devices.announce("auto"))
    wiki, semeval = (
        load_corpus(bundle, split).subset(100) for split in ("val_wiki", "val_semeval")
    )
    pooled = Corpus(
        "pooled",
        [*wiki.examples, *semeval.examples],
        [*wiki.sentences, *semeval.sentences],
        {**wiki.descriptions, **semeval.descriptions},
    )
    evaluation = Evaluation(
        pooled, ConfigDict({"settings": SETTINGS, "queries": 4000, "queries_per_class": 5})
    )
    encoded = EncodedCorpus(pooled, make_matcher(bundle), bundle.tokenize)
    rows = [
        row
        for setting, trials in evaluation.trials.items()
        for row in evaluation.closed(encoded, setting, trials, "", bundle.fitted)
    ]
    print(table(rows))


if __name__ == "__main__":
    with command_line():
        main()
