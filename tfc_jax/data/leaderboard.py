"""Reads the episodes of the FewRel leaderboard's input files."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfc_jax.data.episodes import Draw
from tfc_jax.data.example import Example
from tfc_jax.data.files import read_records
from tfc_jax.data.records import Fields, to_example
from tfc_jax.errors import UserError, at


class Sheet(NamedTuple):
    """One input file. Its draws number the sentences that all the files share."""

    draws: list[Draw]
    relations: list[list[str]]  # of each episode's classes, where the file names them
    none_rate: str  # as the file's name ends, such as "0.15"

    @property
    def answer_name(self) -> str:
        ways, shots = self.draws[0].support.shape
        return "-".join(filter(None, ["pred", str(ways), str(shots), self.none_rate])) + ".json"


class SheetReader:
    def __init__(self) -> None:
        self.examples: dict[Example, int] = {}  # each distinct one, with its number
        self._parsed: dict[str, int] = {}

    def __call__(self, path: Path) -> Sheet:
        draws: list[Draw] = []
        relations = []
        for place, episode in read_records(path):
            with at(place):
                draws.append(self._draw(episode))
                if draws[-1].support.shape != draws[0].support.shape:
                    raise UserError("its numbers of classes and examples differ from the first's")
                names = episode.get("relation")
                is_named = isinstance(names, list) and len(names) == len(draws[0].support)
                relations.append(list(map(str, names or ())) if is_named else [])
        if not draws:
            raise UserError(f"{path}: the file has no episodes")
        rate = re.search(r"[-_](0\.\d+)$", path.stem)
        return Sheet(draws, relations, rate[1] if rate else "")

    def _draw(self, episode: Fields) -> Draw:
        match episode:
            case {"meta_train": [[_, *_] as first, *_] as classes, "meta_test": dict(query)} if all(
                isinstance(members, list) and len(members) == len(first) for members in classes
            ):
                support = [list(map(self._number, members)) for members in classes]
                return Draw(np.array(support), np.array([self._number(query)]), np.zeros(1, int))
        raise UserError('expected "meta_train", N lists of K instances, and "meta_test", one more')

    def _number(self, instance: Any) -> int:
        if (written := repr(instance)) not in self._parsed:
            example = to_example(instance)
            self._parsed[written] = self.examples.setdefault(example, len(self.examples))
        return self._parsed[written]
