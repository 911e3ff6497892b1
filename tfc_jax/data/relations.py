"""What is known about a relation besides its examples."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Self

from tfc_jax.data.example import Example, check_text
from tfc_jax.data.files import read_records
from tfc_jax.data.records import Spellings, is_blank, key, standardised, to_label
from tfc_jax.errors import UserError, at

_FIELDS = ("name", "description", "symmetric", "head_type", "tail_type")
_TRUTH = dict.fromkeys(["true", "yes", "y", "1", "1.0", "x"], True)
_TRUTH |= dict.fromkeys(["false", "no", "n", "0", "0.0"], False)


@dataclass(frozen=True)
class Description:
    name: str = ""  # Blank if the label is only a code.
    description: str = ""
    symmetric: bool = False
    head_type: tuple[str, ...] = ()  # Empty for any type.
    tail_type: tuple[str, ...] = ()

    @classmethod
    def of(cls, label: object, given: Any = None) -> Self:
        """`given` is nothing, a description, or a mapping with any of this class's fields."""
        fields = standardised(given) if isinstance(given, Mapping) else {"description": given}
        if unknown := fields.keys() - set(_FIELDS):
            raise UserError(f"the field {min(unknown)!r} is not one of {', '.join(_FIELDS)}")
        fields = {name: value for name, value in fields.items() if not is_blank(value)}
        texts = fields.get("name", _words(str(label))), fields.get("description", "")
        for text in texts:
            if not isinstance(text, str):
                raise UserError(f"a description must be text, not {text!r:.60}")
            check_text(text)
        if (symmetric := _TRUTH.get(key(str(fields.get("symmetric", False))))) is None:
            raise UserError(f"symmetric must be true or false, not {fields['symmetric']!r:.60}")
        name, description = (" ".join(text.split()) for text in texts)
        head_type, tail_type = (_types(fields.get(name, ())) for name in _FIELDS[3:])
        return cls(name, description, symmetric, head_type, tail_type)

    @property
    def has_text(self) -> bool:
        return bool(self.name or self.description)

    def updated(self, newer: Description) -> Self:
        """With whatever the newer description states."""
        return replace(self, **{name: value for name, value in vars(newer).items() if value})

    def admits(self, example: Example) -> bool:
        """Whether the entities' types suit the relation. An entity with no type suits any."""
        return any(
            all(
                not allowed or kind is None or key(kind) in allowed
                for kind, allowed in ((e.head_type, self.head_type), (e.tail_type, self.tail_type))
            )
            for e in ([example, example.swapped()] if self.symmetric else [example])
        )


def _words(label: str) -> str:
    """A label as words: `per:placeOfBirth` is "per place Of Birth", and `P19` has none."""
    if semeval := re.fullmatch(r"(\w+)-(\w+)\((e[12]),e[12]\)", label):
        return " - ".join(semeval.group(1, 2) if semeval[3] == "e1" else semeval.group(2, 1))
    words = re.sub(r"[\s_:/-]+|(?<=[a-z])(?=[A-Z])", " ", label).strip()
    return words if re.search(r"[^\W\d]{2}", words) else ""


def _types(value: Any) -> tuple[str, ...]:
    names = value if isinstance(value, list | tuple | set) else re.split("[|,;]", str(value))
    return tuple(sorted({key(str(name)) for name in names} - {""}))


def read_descriptions(path: Path) -> dict[str, Description]:
    descriptions: dict[str, Description] = {}
    spell = Spellings()
    for place, record in read_records(path):
        fields = standardised(record if list(record) != ["text"] else {"label": record["text"]})
        with at(place):
            if (label := spell(to_label(fields))) is None:
                continue
            if label in descriptions:
                raise UserError(f"the label {label!r} is described twice")
            for name in fields.keys() - set(_FIELDS):
                for meant in get_close_matches(name, set(_FIELDS) - fields.keys(), 1, cutoff=0.8):
                    raise UserError(f"the field {name!r} is unknown; did you mean {meant}?")
            known = {name: value for name, value in fields.items() if name in _FIELDS}
            if not known and len(record) > 1:
                raise UserError("there is no description field")
            descriptions[label] = Description.of(label, known)
    if not descriptions:
        raise UserError(f"{path}: the file has no descriptions")
    return descriptions
