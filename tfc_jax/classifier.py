"""RelationClassifier: labels your own sentences from a few examples of each relation."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float

from tfc_jax import devices, storage
from tfc_jax.bundle import Bundle
from tfc_jax.data.arguments import as_examples, as_labels, as_list, as_relations
from tfc_jax.data.example import Example, Label
from tfc_jax.data.pairs import Entity, Relation, find_entities, ordered_pairs
from tfc_jax.errors import UserError
from tfc_jax.inference.calibration import IN_ALL_PAIRS, IN_CHOSEN_PAIRS, NEVER, with_none
from tfc_jax.inference.fixed import FixedLabels
from tfc_jax.inference.matchers import FIXED_LABELS, make_matcher
from tfc_jax.inference.support import SupportSet

Sentences = Iterable[str | Mapping[str, Any] | Example]

_FILE = "classifier.json"


class Answer(NamedTuple):
    label: Label | None
    score: float  # the probability of that answer


class Neighbour(NamedTuple):
    text: str  # with tags
    label: Label | None
    similarity: float


class RelationClassifier:
    """A sentence is a string with `<e1>` and `<e2>` tags, or a mapping of text, head and tail.

    An entity is its text, or its `[start, end)` in characters. `None` means no relation.
    """

    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle
        self._fixed = FixedLabels(bundle) if bundle.inventory else None
        self._matcher = None if self._fixed else make_matcher(bundle)
        self._fitted: SupportSet | None = None

    @classmethod
    def load(
        cls, model: str | os.PathLike[str] = "base", *, precision: str = "auto", context: int = 0
    ) -> Self:
        """`model` is "base", "small", or the folder of a trained model or a saved classifier.

        With a `context` it is faster, as it reads only so many tokens beside each entity, and
        twice as many between the two.
        """
        folder = storage.model_folder(model)
        saved = storage.read_record(folder / _FILE) if (folder / _FILE).exists() else None
        bundle = Bundle.load(folder, devices.choose_precision(precision))
        classifier = cls(bundle.use_context(context))
        if saved and saved.get("relations") != []:
            try:
                examples = [
                    Example(**(e | {"head": tuple(e["head"]), "tail": tuple(e["tail"])}))
                    for e in saved["examples"]
                ]
                descriptions = {about.pop("label"): about for about in saved["relations"]}
                classifier.fit(examples, descriptions=descriptions)
            except (KeyError, TypeError, AttributeError, UserError) as error:
                raise UserError(f"{folder / _FILE} is damaged: {error}") from None
        return classifier

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes the model and its examples. Only a saved classifier is ever replaced."""
        if isinstance(folder, str) and folder in storage.BUNDLED:
            raise UserError(f"load({folder!r}) means the bundled model; save to ./{folder}")
        path = Path(folder).expanduser()
        files = self.bundle.files()
        _check_free(path, files)
        record: dict[str, Any] = {"examples": [], "relations": []}
        if support := self._fitted:
            pairs = zip(support.examples, support.labels, strict=True)
            record["examples"] = [asdict(example) | {"label": label} for example, label in pairs]
            record["relations"] = [{"label": k, **asdict(v)} for k, v in support.relations.items()]
        storage.write_files(path, {_FILE: storage.record_bytes(record)} | files)

    def fit(
        self,
        examples: Sentences = (),
        labels: Iterable[Label | None] | None = None,
        descriptions: Mapping[Any, Any] | Iterable[str] | None = None,
    ) -> Self:
        """Replaces the relations that the classifier knows. It takes no gradient steps.

        Without `labels`, each example needs a `label` field. `descriptions` maps a label to its
        description, or to a mapping of `description`, `symmetric`, `head_type` and `tail_type`.
        It may also be a list of names. A relation that is described needs no examples.
        """
        if self._matcher is None:
            raise UserError(FIXED_LABELS)
        items = as_list(examples, "examples")
        parsed, checked = as_examples(items, "examples"), as_labels(labels, items)
        relations = as_relations(checked, descriptions)
        self._fitted = SupportSet(
            self.bundle, self._matcher, parsed, checked, relations, self._fitted
        )
        return self

    @property
    def is_fitted(self) -> bool:
        return bool(self._fixed or self._fitted)

    @property
    def support(self) -> SupportSet:
        if self._fitted is None:
            unfitted = "the classifier knows no relations yet: call fit first"
            raise UserError(FIXED_LABELS if self._fixed else unfitted)
        return self._fitted

    @property
    def _scorer(self) -> FixedLabels | SupportSet:
        return self._fixed or self.support

    def check(self, example: Example) -> None:
        """Refuses an example that is too long for the model, without running it."""
        (self._fixed or self.bundle).tokenize.check(example)

    @property
    def classes_(self) -> list[Label]:
        return list(self._scorer.relations)

    def predict_proba(
        self, sentences: Sentences, *, abstain: bool = True
    ) -> Float[np.ndarray, "sentences classes"]:
        """What a row leaves of 1 is the probability of no relation, or 0 without `abstain`."""
        return self._scorer.probabilities(
            as_examples(sentences, "sentences"), IN_CHOSEN_PAIRS if abstain else NEVER
        )

    def predict(
        self, sentences: Sentences, *, abstain: bool = True, threshold: float | None = None
    ) -> list[Label | None]:
        """The likeliest answers. With a `threshold`, a relation is named when it is that likely."""
        return [a.label for a in self.answers(sentences, abstain=abstain, threshold=threshold)]

    def answers(
        self, sentences: Sentences, *, abstain: bool = True, threshold: float | None = None
    ) -> list[Answer]:
        """As `predict`, with the probability of each answer."""
        check_threshold(threshold, abstain)
        return self._decide(self.predict_proba(sentences, abstain=abstain), threshold)

    def nearest(self, sentences: Sentences, count: int = 3) -> list[list[Neighbour]]:
        """For each sentence, the examples that are most like it."""
        if count < 1:
            raise UserError(f"the number of nearest examples must be at least 1, not {count}")
        support = self.support
        return [
            [
                Neighbour(support.examples[n].tagged(), support.labels[n], cosine)
                for n, cosine in row
            ]
            for row in support.nearest(as_examples(sentences, "sentences"), count)
        ]

    def extract(
        self,
        text: str,
        entities: Iterable[Any],
        *,
        threshold: float | None = None,
        domain: str | None = None,
    ) -> list[Relation]:
        """The relations among the entities, in the text's order.

        An entity is its text or `(start, end)`. With a type it is `(text, type)`,
        `(start, end, type)`, or a mapping of such fields. A multi-domain model uses the `domain`.
        """
        return self.extract_many([(text, entities)], threshold=threshold, domain=domain)[0]

    def extract_many(
        self,
        texts: Iterable[tuple[str, Iterable[Any]]],
        *,
        threshold: float | None = None,
        domain: str | None = None,
    ) -> list[list[Relation]]:
        """`extract` for each (text, entities), which is faster than one call for each."""
        check_threshold(threshold)
        if self._fixed and None not in self._fixed.labels:
            raise UserError(
                "this model gives every pair a relation, so it cannot extract; "
                "train it with --config.model.no_relation=True"
            )
        pairs = [
            ordered_pairs(text, find_entities(text, as_list(entities, "entities")))
            for text, entities in texts
        ]
        examples = [example for of_text in pairs for example in of_text.values()]
        if domain is not None:
            examples = [replace(example, domain=str(domain)) for example in examples]
        rows = self._scorer.probabilities(examples, IN_ALL_PAIRS)
        answers = iter(self._decide(rows, threshold))
        return [self._once([(*pair, next(answers)) for pair in of_text]) for of_text in pairs]

    def _decide(
        self, rows: Float[np.ndarray, "sentences classes"], threshold: float | None
    ) -> list[Answer]:
        classes, best, none = self.classes_, rows.max(axis=1), with_none(rows)[:, -1]
        named = (best >= (none if threshold is None else threshold)) & (best > 0)
        return [
            Answer(classes[way], float(best[n])) if named[n] else Answer(None, float(none[n]))
            for n, way in enumerate(rows.argmax(axis=1))
        ]

    def _once(self, answers: Sequence[tuple[Entity, Entity, Answer]]) -> list[Relation]:
        """Of two directions with one label, the likelier. A symmetric one is in text order."""
        found: dict[tuple[Entity, Entity, Label], Relation] = {}
        for head, tail, (label, score) in answers:
            if label is None:
                continue
            first, second = sorted([head, tail], key=_offsets)
            if self._scorer.relations[label].symmetric:
                head, tail = first, second
            if (same := found.get((first, second, label))) is None or score > same.score:
                found[first, second, label] = Relation(head, tail, label, score)
        return sorted(found.values(), key=lambda r: (_offsets(r.head), _offsets(r.tail)))


def _check_free(folder: Path, names: Iterable[str]) -> None:
    if folder.is_file():
        raise UserError(f"{folder} is a file, and a classifier is saved as a folder")
    if (folder / _FILE).exists():
        storage.read_record(folder / _FILE)  # It refuses another program's file of that name.
    # `load` would take a classifier in a run's folder for the run's model.
    elif taken := [n for n in (*names, "model", "checkpoints") if (folder / n).exists()]:
        raise UserError(f"{folder} already holds {taken[0]!r}; choose another folder")


def _offsets(entity: Entity) -> tuple[int, int]:
    return entity.start, entity.end


def check_threshold(threshold: float | None, abstain: bool = True) -> None:
    if threshold is not None and (isinstance(threshold, str) or not 0 <= threshold <= 1):
        raise UserError(f"the threshold is a probability from 0 to 1, not {threshold!r}")
    if threshold is not None and not abstain:
        raise UserError("a threshold means abstaining below it, so abstaining cannot be turned off")
