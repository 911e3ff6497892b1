"""Finds entities in a text: by their tags, by their own text, or by their offsets."""

import re
import unicodedata
from numbers import Real
from typing import Any

import numpy as np

from tfc_jax.data.example import Span
from tfc_jax.errors import UserError

TAG = re.compile(r"<(/?e[12])>", re.IGNORECASE)
_WRITTEN_OFFSETS = re.compile(
    r"\s*[\[(]\s*(-?\d{1,9})(?:\.0)?\s*,\s*(-?\d{1,9})(?:\.0)?\s*[\])]\s*"
)
_APOSTROPHE = "['\u2019]"  # Word processors curl it.
# Scripts in which a name need not have spaces around it.
_UNSPACED = ("CJK", "HIRAGANA", "KATAKANA", "HANGUL", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")


def untag(tagged: str) -> tuple[str, Span, Span]:
    """The text without its tags, and the spans of <e1> and <e2> in it."""
    text, *rest = TAG.split(tagged)
    offsets: dict[str, int] = {}
    for tag, piece in zip(map(str.lower, rest[::2]), rest[1::2], strict=True):
        if tag in offsets:
            raise UserError(f"the tag <{tag}> occurs twice")
        if tag[0] == "/" and tag[1:] not in offsets:
            raise UserError(f"the tag <{tag}> has no <{tag[1:]}> before it")
        offsets[tag] = len(text)
        text += piece
    for tag in ("e1", "e2"):
        if tag not in offsets:
            raise UserError(
                f"the tag <{tag}> is missing; write <e1>head</e1> and <e2>tail</e2>, "
                "or give the fields head and tail"
            )
        if f"/{tag}" not in offsets:
            raise UserError(f"the tag <{tag}> is not closed by </{tag}>")
    head, tail = (_trimmed(text, offsets[tag], offsets[f"/{tag}"]) for tag in ("e1", "e2"))
    return text, head, tail


def find_pair(text: str, head: Any, tail: Any) -> tuple[Span, Span]:
    """The one place of each entity."""
    heads, tails = mentions(text, head, "the head"), mentions(text, tail, "the tail")
    return _only(text, heads, tails, "head"), _only(text, tails, heads, "tail")


def _only(text: str, spans: list[Span], others: list[Span], role: str) -> Span:
    if len(spans) > 1 and len(others) == 1:
        # In "York University is in York", the first York belongs to the other entity.
        [(start, end)] = others
        spans = [span for span in spans if span[0] < start or end < span[1]] or spans
    if len(spans) > 1:
        raise UserError(
            f"the {role} {text[slice(*spans[0])]!r} occurs {len(spans)} times; "
            f"mark the one you mean with tags, or give its offsets, such as {list(spans[0])}"
        )
    return spans[0]


def mentions(text: str, entity: Any, name: str) -> list[Span]:
    """Every place of an entity, given as its text or as [start, end). Errors use its `name`."""
    if isinstance(entity, Real):  # such as a year
        entity = str(whole_if_possible(entity))
    if isinstance(entity, str):
        if entity not in text and (written := _WRITTEN_OFFSETS.fullmatch(entity)):
            return [_checked(text, int(written[1]), int(written[2]), name)]
        return _occurrences(text, entity, name)
    match entity.tolist() if isinstance(entity, np.ndarray) else entity:
        case [start, end] if written := _WRITTEN_OFFSETS.fullmatch(f"[{start}, {end}]"):
            return [_checked(text, int(written[1]), int(written[2]), name)]
    raise UserError(f"{name} must be its text or [start, end] in characters, not {entity!r:.60}")


def whole_if_possible(value: Any) -> Any:
    """pandas turns 2009 into 2009.0."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _occurrences(text: str, entity: str, name: str) -> list[Span]:
    if not entity.strip():
        raise UserError(f"{name} is blank")
    forms = (entity, unicodedata.normalize("NFC", entity), unicodedata.normalize("NFD", entity))
    pattern = "|".join(r"\s+".join(map(re.escape, form.split())) for form in dict.fromkeys(forms))
    pattern = re.sub(_APOSTROPHE, _APOSTROPHE, pattern)
    for flags in (re.NOFLAG, re.IGNORECASE):
        found = [match.span(1) for match in re.finditer(f"(?=({pattern}))", text, flags)]
        if whole := [span for span in found if not any(_inside_word(text, i) for i in span)]:
            return whole
    where = "occurs only inside a longer word" if found else "does not occur in the text"
    raise UserError(f"{name} {entity[:60]!r} {where}")


def _checked(text: str, start: int, end: int, name: str) -> Span:
    subject = f"the offsets [{start}, {end}] of {name}"
    if start >= end:
        raise UserError(f"{subject} are {'reversed' if start > end else 'empty'}")
    if start < 0 or end > len(text):
        raise UserError(f"{subject} are out of range: the text has {len(text)} characters")
    if not text[start:end].strip() or _inside_word(text, start) or _inside_word(text, end):
        raise UserError(
            f"{subject} give {text[start:end][:60]!r}, which is not whole words; "
            "offsets count characters from 0, not tokens, and the end is exclusive"
        )
    return _trimmed(text, start, end)


def _trimmed(text: str, start: int, end: int) -> Span:
    start = end - len(text[start:end].lstrip())
    return start, start + len(text[start:end].strip())


def _inside_word(text: str, offset: int) -> bool:
    return 0 < offset < len(text) and all(
        unicodedata.category(character)[0] in "LMN"
        and not unicodedata.name(character, "").startswith((*_UNSPACED, "VARIATION"))
        for character in text[offset - 1 : offset + 1]
    )
