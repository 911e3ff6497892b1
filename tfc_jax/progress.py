"""Progress bars, on standard error."""

import sys
from collections.abc import Iterable
from typing import Any

import jax
from tqdm import tqdm


def progress(items: Iterable[Any] | None, title: str, **options: Any) -> tqdm:
    """It needs a title and the first host. A log file gets a line now and then."""
    interval = 0.1 if sys.stderr.isatty() else 30
    silent = not title or jax.process_index() > 0
    options |= {"mininterval": interval, "maxinterval": 60, "disable": silent}
    return tqdm(items, title, **options)
