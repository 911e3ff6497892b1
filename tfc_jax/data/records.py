"""Turns one record into an Example: in our fields, or in FewRel's, OpenNRE's or TACRED's."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any
from unicodedata import normalize

from tfc_jax.data.example import Example, Span, check_text
from tfc_jax.data.spans import TAG, find_pair, untag, whole_if_possible
from tfc_jax.errors import UserError

Fields = Mapping[str, Any]

NO_RELATION = "no_relation"
_NO_RELATION_KEYS = ("no relation", "no-relation", "none", "null", "na", "n/a")
_ABOUT = ("head_type", "tail_type", "domain")
_SYNONYMS = {
    "sentence": "text",
    "relation": "label",
    "token": "tokens",
    "subj_type": "head_type",
    "obj_type": "tail_type",
}


@lru_cache(maxsize=1024)
def key(name: str) -> str:
    """What is left of a label, a type or a field's name without its case and its spacing."""
    return " ".join(normalize("NFKC", name).casefold().replace("_", " ").split())


class Spellings:
    """Gives each label in the first of its spellings that it has met."""

    def __init__(self, labels: Iterable[Any] = ()) -> None:
        self._first: dict[str, Any] = {}
        for label in labels:
            self(label)

    def __call__(self, label: Any) -> Any:
        return None if label is None else self._first.setdefault(key(str(label)), label)


def plain_name(name: object) -> str:
    return re.sub("[ -]", "_", key(str(name)))


def standard_name(name: object) -> str:
    return _SYNONYMS.get(plain := plain_name(name), plain)


def standardised(record: Fields) -> dict[str, Any]:
    """The record under our names. A synonym gives way to the name itself."""
    fields = {plain_name(name): value for name, value in record.items()}
    for synonym, name in _SYNONYMS.items():
        if synonym in fields and isinstance(own := fields.get(name, ""), str) and not own:
            fields[name] = fields[synonym]
    return fields


def is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, float) and value != value)  # pandas writes NaN.


def to_example(record: Any) -> Example:
    """The sentence of an Example, a tagged string or a mapping, without its label."""
    if isinstance(record, Example):
        return replace(record, label=None, other_labels=())
    if not isinstance(record, str | Mapping):
        raise UserError(
            f"expected text with <e1> and <e2> tags, or the fields text, head and tail, "
            f"not {record!r:.60}"
        )
    fields = {"text": record} if isinstance(record, str) else standardised(record)
    fields = {name: value for name, value in fields.items() if not is_blank(value)}
    if "tokens" in fields and ("subj_start" in fields or ("h" in fields and "text" not in fields)):
        example = _from_tokens(fields)  # As released, a few of these pair an entity with itself.
    else:
        example = _from_text(fields)
        if example.head == example.tail:
            entity = example.text[slice(*example.head)]
            raise UserError(f"the head and the tail are the same words, {entity[:60]!r}")
    about = {name: str(whole_if_possible(fields[name])) for name in _ABOUT if name in fields}
    return replace(example, **about) if about else example  # type: ignore[arg-type]


def _from_text(fields: Fields) -> Example:
    if not isinstance(text := fields.get("text"), str):
        raise UserError("the text is missing or blank" if text is None else "the text is no string")
    check_text(text)
    entities = {role: _entity(fields, role) for role in ("head", "tail")}
    missing = [role for role, entity in entities.items() if entity is None]
    if len(missing) == 2 and len(fields) > 2 and not TAG.search(text):
        raise UserError(
            f"there is no <e1> tag, and no head or tail among the fields {', '.join(fields):.200}; "
            "write <e1>head</e1> and <e2>tail</e2>, or give the fields head and tail"
        )
    if not TAG.search(text) and len(missing) < 2:
        if missing:
            raise UserError(f"the {missing[0]} is missing or blank")
        spans = find_pair(text, entities["head"], entities["tail"])
        named = [fields.get(role) if f"{role}_start" in fields else None for role in entities]
    else:
        text, *spans = untag(text)  # type: ignore[assignment]
        named = list(entities.values())
    # Where an entity is given in two ways, they must agree.
    for role, given, span in zip(entities, named, spans, strict=True):
        if given is None:
            continue
        marked = text[slice(*span)]
        forms = [key(str(form)) for form in (marked, span, [*span])]
        if key(str(whole_if_possible(given))) not in forms:
            raise UserError(
                f"the {role} is {given!r:.60}, but its tags or offsets mark {marked[:60]!r}"
            )
    return Example(text, spans[0], spans[1])


def _entity(fields: Fields, role: str) -> Any:
    if f"{role}_start" in fields:
        return [_integer(fields, f"{role}_{edge}") for edge in ("start", "end")]
    if role not in fields and isinstance(opennre := _nested(fields.get(role[0])), Mapping):
        return opennre.get("pos")
    return fields.get(role)


def _from_tokens(fields: Fields) -> Example:
    words = _nested(fields["tokens"])
    if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
        raise UserError('expected "tokens" to be a list of strings')
    if "subj_start" not in fields:
        return Example.from_words(words, _mention(fields, "h"), _mention(fields, "t"))
    head, tail = (
        (_integer(fields, f"{role}_start"), _integer(fields, f"{role}_end") + 1)
        for role in ("subj", "obj")
    )
    return Example.from_words([_BRACKETS.get(word, str(word)) for word in words], head, tail)


_BRACKETS = {"-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]", "-LCB-": "{", "-RCB-": "}"}


def _mention(fields: Fields, name: str) -> Span:
    match _nested(fields.get(name)):
        case {"pos": [int(start), int(end)]}:  # OpenNRE
            return start, end
        case [_, _, [[int(start), *_] as positions, *_]]:  # FewRel: everyone takes the first.
            end = start + len(positions)
            if positions != list(range(start, end)):
                raise UserError(f'the positions of "{name}" are not consecutive: {positions}')
            return start, end
    raise UserError(
        f'expected "{name}" to be [name, id, [[token positions], ...]] or {{"pos": [start, end]}}'
    )


def _nested(value: Any) -> Any:
    """A table's cell holds a list or an object as JSON."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError:
        return value


def _integer(fields: Fields, name: str) -> int:
    if not (whole := re.fullmatch(r"(-?\d{1,9})(\.0+)?", str(fields.get(name)).strip())):
        raise UserError(f"{name} must be a whole number, not {fields.get(name)!r:.60}")
    return int(whole[1])


def other_labels(record: Fields) -> list[str]:
    """The labels of a pair after its first."""
    if is_blank(labels := _nested(standardised(record).get("other_labels"))):
        return []
    if not isinstance(labels, list):
        raise UserError(f'other_labels must be a list such as ["a", "b"], not {labels!r:.60}')
    return list(filter(None, (to_label({"label": label}) for label in labels)))


def to_label(record: Fields) -> str | None:
    """The label of a record in a file, or None for no relation."""
    fields = standardised(record)
    if "label" not in fields:
        raise UserError("there is no label field")
    if (label := fields["label"]) is None:
        return None
    if is_blank(label):
        raise UserError(f"the label is blank; for a pair with no relation, write {NO_RELATION}")
    if not isinstance(label, str | int | float):
        raise UserError(f"the label must be one name or number, not {label!r:.60}")
    label = " ".join(str(whole_if_possible(label)).split())
    return None if means_no_relation(label) else label


def means_no_relation(label: object) -> bool:
    return key(str(label)) in _NO_RELATION_KEYS
