"""`tfc eval` on a user's examples: against a held-out file, or by cross-validation."""

import logging
import random
from collections import Counter
from dataclasses import replace
from pathlib import Path

from tfc_jax.classifier import RelationClassifier
from tfc_jax.commands.predict import load_fitted
from tfc_jax.data.example import Example, Label
from tfc_jax.data.records import Spellings
from tfc_jax.data.sources import load_examples
from tfc_jax.errors import UserError, at
from tfc_jax.inference.support import CHUNK
from tfc_jax.progress import progress
from tfc_jax.reports.labels import label_report

log = logging.getLogger(__name__)

FOLDS = 10

Outcome = tuple[Label | None, Label | None, Label | None]  # true, predicted and forced labels


def assess(
    model: str, examples: Path, descriptions: Path | None, data: str | None, context: int
) -> str:
    held_out = load_examples(data) if data else []
    classifier = load_fitted(model, examples, descriptions, context)
    with at(data or examples):
        outcomes = _score(classifier, held_out) if data else _cross_validate(classifier)
    return label_report(*zip(*outcomes, strict=True))


def _score(classifier: RelationClassifier, held_out: list[Example]) -> list[Outcome]:
    truth = list(map(Spellings(classifier.classes_), (example.label for example in held_out)))
    if unknown := sorted(map(str, set(truth) - {None, *classifier.classes_})):
        log.warning(
            "These labels have no examples, so they count as errors: %s.", ", ".join(unknown)
        )
    seen = set(map(_identity, classifier.support.examples))
    if repeats := sum(_identity(example) in seen for example in held_out):
        log.warning(
            "%d of the sentences are among the examples, which flatters the score.", repeats
        )
    outcomes: list[Outcome] = []
    for start in progress(range(0, len(held_out), CHUNK), "Scoring", unit="batch", leave=False):
        chunk = slice(start, start + CHUNK)
        outcomes += _outcomes(classifier, held_out[chunk], truth[chunk])
    return outcomes


def _cross_validate(classifier: RelationClassifier) -> list[Outcome]:
    """Each relation is spread over the folds, and copies of a sentence stay in one fold."""
    whole = classifier.support
    examples = [replace(e, label=x) for e, x in zip(whole.examples, whole.labels, strict=True)]  # type: ignore[arg-type]
    random.Random(0).shuffle(examples)
    examples.sort(key=lambda example: str(example.label))
    counts = Counter(label for _, label in {(_identity(e), e.label) for e in examples})
    if lone := [label for label in whole.relations if counts[label] == 1]:  # type: ignore[index]
        log.warning("With one example, these cannot be tested: %s.", ", ".join(map(str, lone)))
    if not any(count > 1 for label, count in counts.items() if label is not None):
        raise UserError("cross-validation needs two examples of a relation; or give --data")
    fixed = {_identity(example) for example in examples if example.label in lone}
    testable = [one for one in dict.fromkeys(map(_identity, examples)) if one not in fixed]
    outcomes: list[Outcome] = []
    for fold in range(min(FOLDS, len(testable))):
        tested = set(testable[fold::FOLDS])
        held = [example for example in examples if _identity(example) in tested]
        kept = [example for example in examples if _identity(example) not in tested]
        classifier.fit(kept, descriptions=whole.relations)
        outcomes += _outcomes(classifier, held, [example.label for example in held])
    return outcomes


def _outcomes(
    classifier: RelationClassifier, examples: list[Example], truth: list[Label | None]
) -> list[Outcome]:
    answers = (classifier.predict(examples, abstain=abstain) for abstain in (True, False))
    return list(zip(truth, *answers, strict=True))


def _identity(example: Example) -> tuple:
    return example.text, example.head, example.tail
