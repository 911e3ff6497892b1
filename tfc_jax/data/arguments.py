"""Checks and converts what is passed to RelationClassifier."""

from collections.abc import Iterable, Mapping
from typing import Any, cast

import numpy as np

from tfc_jax.data.example import Example, Label
from tfc_jax.data.records import Spellings, is_blank, means_no_relation, standardised, to_example
from tfc_jax.data.relations import Description
from tfc_jax.errors import UserError, at


def as_list(items: Any, name: str) -> list[Any]:
    if isinstance(items, str | bytes | Mapping | set) or not isinstance(items, Iterable):
        kind = type(items).__name__
        raise UserError(f"{name} must be a list, not a {kind}; write [item] for a single one")
    is_table = hasattr(items, "columns") and hasattr(items, "to_dict")  # from pandas
    return cast(Any, items).to_dict("records") if is_table else list(items)


def as_examples(items: Any, name: str) -> list[Example]:
    examples = []
    for number, item in enumerate(as_list(items, name)):
        with at(f"{name}[{number}]"):
            examples.append(to_example(item))
    return examples


def as_labels(labels: Any, examples: list[Any]) -> list[Label | None]:
    """With no `labels`, each example must bring its own."""
    given = None if labels is None else as_list(labels, "labels")
    if given is not None and len(given) != len(examples):
        raise UserError(f"there are {len(examples)} examples but {len(given)} labels")
    checked = []
    for number, example in enumerate(examples):
        with at(f"{'examples' if given is None else 'labels'}[{number}]"):
            checked.append(_label(_own_label(example) if given is None else given[number]))
    return checked


def _own_label(example: Any) -> Any:
    if isinstance(example, Example):
        return example.label
    if isinstance(example, Mapping) and "label" in (fields := standardised(example)):
        return fields["label"]
    raise UserError("it has no label field, and no labels were passed")


def _label(label: Any) -> Label | None:
    label = label.item() if isinstance(label, np.generic) else label
    if label is not None and is_blank(label):
        raise UserError("the label is blank; for a pair with no relation, use None")
    if not isinstance(label, str | int | float | None):
        raise UserError(f"a label must be a string, a number or None, not {label!r:.60}")
    return None if means_no_relation(label) else label


def as_relations(labels: list[Label | None], descriptions: Any) -> dict[Label, Description]:
    """Every class, in sorted order, with what is known about it."""
    relations = {label: Description.of(label) for label in labels if label is not None}
    spell = Spellings(relations)
    if not isinstance(descriptions, Mapping):
        names = [] if descriptions is None else as_list(descriptions, "descriptions")
        descriptions = {_label(name): None for name in names}
    for label, given in descriptions.items():
        with at(f"descriptions[{label!r}]"):
            if (label := _label(label)) is not None:
                label = label if label in relations else spell(label)
                is_ready = isinstance(given, Description)
                relations[label] = given if is_ready else Description.of(label, given)
    if not relations:
        raise UserError("there is no relation to learn: give labelled examples or descriptions")
    return dict(sorted(relations.items(), key=lambda item: (isinstance(item[0], str), item[0])))
