"""A sentence with two entities."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from tfc_jax.errors import UserError

Span = tuple[int, int]  # [start, end)


@dataclass(frozen=True, slots=True)
class Example:
    """A text, the character spans of its head and tail, and the relation between them."""

    text: str
    head: Span
    tail: Span
    label: str

    def __post_init__(self) -> None:
        for role, (start, end) in (("head", self.head), ("tail", self.tail)):
            if not self.text[start:end].strip():
                raise UserError(f"the {role} is blank")

    @classmethod
    def from_words(cls, words: Sequence[str], head: Span, tail: Span, label: str) -> Self:
        """Joins words with spaces, turning spans of words into spans of characters."""

        def characters(role: str, start: int, end: int) -> Span:
            if not 0 <= start < end <= len(words):
                raise UserError(
                    f"the {role} is at tokens {start} to {end - 1}, "
                    f"but the sentence has tokens 0 to {len(words) - 1}"
                )
            return sum(map(len, words[:start])) + start, sum(map(len, words[:end])) + end - 1

        return cls(" ".join(words), characters("head", *head), characters("tail", *tail), label)
