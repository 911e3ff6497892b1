"""Progress bars, on standard error."""

import sys
from collections.abc import Iterable
from typing import Any

import jax
from tqdm import tqdm


def progress(items: Iterable[Any], title: str, **options: Any) -> tqdm:
    """Only the first host shows one, and a log file gets a line now and then."""
    interval = 0.1 if sys.stderr.isatty() else 30
    silent = jax.process_index() > 0
    return tqdm(items, title, mininterval=interval, maxinterval=60, disable=silent, **options)
