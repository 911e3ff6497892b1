"""A spaCy component, `tfc_relations`, that finds the relations among `doc.ents`."""

from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import srsly
from spacy.language import Language
from spacy.tokens import Doc

import tfc_jax
from tfc_jax.data.pairs import Entity, Relation

_KEY = "tfc_relations"


def _relations(doc: Doc) -> list[Relation]:
    # A Doc keeps its data as plain tuples when it is serialised.
    found = doc.user_data.get(_KEY, ())
    return [Relation(Entity(*head), Entity(*tail), *rest) for head, tail, *rest in found]


class RelationComponent:
    def __init__(self, model: str, threshold: float | None) -> None:
        self._model, self.threshold = model, threshold

    @cached_property
    def classifier(self) -> tfc_jax.RelationClassifier:
        """Loaded on first use, as a saved pipeline brings its own."""
        return tfc_jax.RelationClassifier.load(self._model)

    def fit(self, *arguments: Any, **options: Any) -> Self:
        """As `RelationClassifier.fit`."""
        self.classifier.fit(*arguments, **options)
        return self

    def __call__(self, doc: Doc) -> Doc:
        sentences = list(doc.sents) if doc.has_annotation("SENT_START") else [doc[:]]
        starts, texts = [], []
        for sentence in sentences:
            entities = [
                Entity(e.text, e.start_char, e.end_char, e.label_)
                for e in sentence.ents
                if e.text.strip()
            ]
            if len(entities) > 1:
                starts.append(start := sentence.start_char)
                texts.append((sentence.text, [_moved(entity, -start) for entity in entities]))
        found = self.classifier.extract_many(texts, threshold=self.threshold)
        doc.user_data[_KEY] = [
            (tuple(_moved(head, start)), tuple(_moved(tail, start)), label, score)
            for start, relations in zip(starts, found, strict=True)
            for head, tail, label, score in relations
        ]
        return doc

    def to_disk(self, path: str | Path, *, exclude: Any = ()) -> None:
        self.classifier.save(path)

    def from_disk(self, path: str | Path, *, exclude: Any = ()) -> Self:
        self.classifier = tfc_jax.RelationClassifier.load(Path(path))
        return self

    def to_bytes(self, *, exclude: Any = ()) -> bytes:
        with TemporaryDirectory() as folder:
            self.to_disk(folder)
            return srsly.msgpack_dumps({f.name: f.read_bytes() for f in Path(folder).iterdir()})

    def from_bytes(self, data: bytes, *, exclude: Any = ()) -> Self:
        with TemporaryDirectory() as folder:
            for name, content in srsly.msgpack_loads(data).items():
                Path(folder, Path(name).name).write_bytes(content)
            return self.from_disk(folder)


def _moved(entity: Entity, by: int) -> Entity:
    return entity._replace(start=entity.start + by, end=entity.end + by)


@Language.factory(
    "tfc_relations",
    default_config={"model": "base", "threshold": None},
    requires=["doc.ents"],
    assigns=["doc._.relations"],
)
def make_component(
    nlp: Language, name: str, model: str, threshold: float | None
) -> RelationComponent:
    Doc.set_extension("relations", getter=_relations, force=True)
    return RelationComponent(model, threshold)
