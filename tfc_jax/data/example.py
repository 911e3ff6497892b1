"""A sentence with two entities."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from tfc_jax.errors import UserError

Span = tuple[int, int]  # [start, end)
Label = str | int | float  # Only Python's callers have numbers: in a file, a label is text.

MAX_CHARACTERS = 100_000


def check_text(text: str) -> None:
    if len(text) > MAX_CHARACTERS:
        raise UserError(
            f"the text has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}; "
            "split it into sentences"
        )
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise UserError(f"the text has half of a character at offset {error.start}") from None


@dataclass(frozen=True, slots=True)
class Example:
    """A text, the character spans of its head and tail, and the relation between them, if any."""

    text: str
    head: Span
    tail: Span
    label: str | None = None
    head_type: str | None = None
    tail_type: str | None = None
    domain: str | None = None
    other_labels: tuple[str, ...] = ()  # Only the multi-domain task looks beyond `label`.

    def __post_init__(self) -> None:
        check_text(self.text)
        for role, (start, end) in (("head", self.head), ("tail", self.tail)):
            if not self.text[start:end].strip():
                raise UserError(f"the {role} is blank")

    @classmethod
    def from_words(
        cls, words: Sequence[str], head: Span, tail: Span, label: str | None = None
    ) -> Self:
        """Joins words with spaces, turning spans of words into spans of characters."""

        def characters(role: str, start: int, end: int) -> Span:
            if not 0 <= start < end <= len(words):
                raise UserError(
                    f"the {role} is at tokens {start} to {end - 1}, "
                    f"but the sentence has tokens 0 to {len(words) - 1}"
                )
            return sum(map(len, words[:start])) + start, sum(map(len, words[:end])) + end - 1

        return cls(" ".join(words), characters("head", *head), characters("tail", *tail), label)

    @property
    def labels(self) -> tuple[str, ...]:
        return () if self.label is None else tuple(dict.fromkeys([self.label, *self.other_labels]))

    def entities(self) -> str:
        return self.text[slice(*self.head)] + self.text[slice(*self.tail)]

    def swapped(self) -> Self:
        """The same, with the head and the tail in each other's place."""
        return replace(
            self, head=self.tail, tail=self.head, head_type=self.tail_type, tail_type=self.head_type
        )

    def tagged(self) -> str:
        text = self.text
        tags = zip((*self.head, *self.tail), ("<e1>", "</e1>", "<e2>", "</e2>"), strict=True)
        for offset, tag in sorted(tags, reverse=True):
            text = text[:offset] + tag + text[offset:]
        return text
