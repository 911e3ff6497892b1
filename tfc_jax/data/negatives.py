"""Hard negatives: pairs that look like an example of a relation, but are not."""

import re
from dataclasses import replace

import numpy as np

from tfc_jax.data.example import Example

_NAME = re.compile(r"(?<=\s)[A-Z]\w+(?: [A-Z]\w+){0,4}")
_APART = 7  # characters; a closer name is often listed with the entity, and shares its relation


def other_pair(example: Example, rng: np.random.Generator) -> Example | None:
    """The example with another name from its text as one entity, if the text has one."""
    spans = [
        name.span()
        for name in _NAME.finditer(example.text)
        if all(
            name.end() + _APART <= start or end + _APART <= name.start()
            for start, end in (example.head, example.tail)
        )
    ]
    if not spans:
        return None
    span = spans[rng.integers(len(spans))]
    return replace(example, head=span) if rng.random() < 0.5 else replace(example, tail=span)
