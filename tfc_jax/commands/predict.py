"""`tfc predict`: labels every record of a file."""

import contextlib
import logging
import shutil
import sys
import tempfile
from collections.abc import Iterator
from itertools import batched
from pathlib import Path
from typing import Any

from tfc_jax import devices, storage
from tfc_jax.classifier import RelationClassifier, check_threshold
from tfc_jax.data.example import Example
from tfc_jax.data.files import read_examples, read_records
from tfc_jax.data.output import check_output, write_records
from tfc_jax.data.records import Fields, Spellings, plain_name, to_example
from tfc_jax.data.relations import read_descriptions
from tfc_jax.errors import UserError, at
from tfc_jax.inference.support import CHUNK
from tfc_jax.progress import progress

log = logging.getLogger(__name__)


def load_fitted(
    model: str,
    examples: Path | None,
    descriptions: Path | None,
    context: int,
    precision: str = "auto",
) -> RelationClassifier:
    """Examples replace a saved classifier's relations. Descriptions alone add to them."""
    labelled = read_examples(examples) if examples else []
    described: dict[Any, Any] = read_descriptions(descriptions) if descriptions else {}
    if not (examples or descriptions) and model in storage.BUNDLED:
        raise UserError("name the relations with --examples, --descriptions or both")
    classifier = RelationClassifier.load(
        model, precision=devices.announce(precision), context=context
    )
    with at(examples or descriptions or model):
        if examples or (descriptions and not classifier.is_fitted):
            classifier.fit(labelled, descriptions=described)
        elif descriptions:
            saved = classifier.support
            spell, relations = Spellings(saved.relations), dict(saved.relations)
            for label, about in described.items():
                relations[spell(label)] = relations.get(spell(label), about).updated(about)
            classifier.fit(saved.examples, saved.labels, relations)
        elif not classifier.is_fitted:
            raise UserError("the model has no examples of its own; give --examples")
    shown = set(classifier.classes_ if classifier.bundle.inventory else classifier.support.labels)
    if bare := [str(label) for label in classifier.classes_ if label not in shown]:
        log.info("Known by their text alone: %s.", ", ".join(bare[:20]))
    return classifier


def predict(
    input: Path,
    *,
    model: str,
    examples: Path | None,
    descriptions: Path | None,
    output: Path | None,
    abstain: bool,
    threshold: float | None,
    nearest: int,
    context: int,
    precision: str,
) -> None:
    check_threshold(threshold, abstain)
    if nearest < 0:
        raise UserError(f"--nearest cannot be {nearest}")
    if output:
        own = storage.model_folder(model).iterdir()
        check_output(output, [*filter(None, [input, examples, descriptions]), *own])
    added = ["predicted", "score", *["nearest"] * bool(nearest)]
    with _rereadable(input) as path:
        classifier = load_fitted(model, examples, descriptions, context, precision)
        # A first pass finds any fault before anything is written.
        names: dict[str, None] = {}
        total = 0
        name = "standard input" if str(input) == "-" else str(input)
        for place, fields, example in _read(path, name):
            with at(place):
                classifier.check(example)
            names |= dict.fromkeys(fields)
            total += 1
        if not total:
            log.warning("%s has no records.", input)
        renamed = _make_room(list(names), added)

        def labelled() -> Iterator[Fields]:
            records = _read(path, name)
            with progress(None, "Predicting", total=total, unit="record", leave=False) as bar:
                for chunk in batched(records, CHUNK, strict=False):
                    queries = [example for *_, example in chunk]
                    answers = classifier.answers(queries, abstain=abstain, threshold=threshold)
                    near = classifier.nearest(queries, nearest) if nearest else [[]] * len(chunk)
                    for (_, fields, _), (label, score), found in zip(
                        chunk, answers, near, strict=True
                    ):
                        values = label, round(score, 4), [n._asdict() for n in found]
                        own = {renamed.get(name, name): value for name, value in fields.items()}
                        yield own | dict(zip(added, values, strict=False))
                    bar.update(len(chunk))

        write_records(output, labelled(), [*(renamed.get(n, n) for n in names), *added])


def _read(path: Path, name: str) -> Iterator[tuple[str, Fields, Example]]:
    for place, fields in read_records(path, name=name):
        with at(place):
            example = to_example(fields)
        yield place, fields, example


def _make_room(names: list[str], added: list[str]) -> dict[str, str]:
    """New names for the input's fields that ours would overwrite."""
    taken, renamed = set(map(plain_name, names)), {}
    for name in names:
        if plain_name(name) in added:
            new = name
            while plain_name(new) in taken:
                new = f"previous_{new}"
            taken.add(plain_name(new))
            renamed[name] = new
            log.warning("The input's field %s is written as %s.", name, new)
    return renamed


@contextlib.contextmanager
def _rereadable(path: Path) -> Iterator[Path]:
    """The file itself, or a copy of standard input or of a pipe."""
    if path.is_file():
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "input")
        piped = contextlib.nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb")
        with piped as source, copy.open("wb") as target:
            shutil.copyfileobj(source, target)
        yield copy
