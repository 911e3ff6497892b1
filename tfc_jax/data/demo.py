"""The sample that ships in the package. Its sentences are model-written and model-labelled."""

import re
from importlib.resources import files

from tfc_jax.data.example import Example

DEMO_SPLITS = ("demo_train", "demo_val")


def read_demo(split: str) -> list[Example]:
    """A line `# relation` is followed by its sentences, with [head] and {tail} in brackets."""
    examples = []
    for line in files("tfc_jax.data").joinpath(f"{split}.txt").read_text("utf-8").splitlines():
        if line.startswith("# "):
            label = line[2:]
        elif line:
            head_start, head_end, tail_start, tail_end = (
                len(_plain(line[: line.index(bracket)])) for bracket in "[]{}"
            )
            examples.append(
                Example(_plain(line), (head_start, head_end), (tail_start, tail_end), label)
            )
    return examples


def _plain(text: str) -> str:
    return re.sub(r"[][{}]", "", text)
