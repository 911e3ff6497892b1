"""CSV and TSV as people and spreadsheets save them."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, takewhile
from typing import Any, NamedTuple, TextIO

from tfc_jax.data.records import NO_RELATION, Fields, plain_name, standard_name
from tfc_jax.data.spans import TAG
from tfc_jax.errors import UserError

_KNOWN = {"text", "tokens", "head", "tail", "label", "description", "head_type", "tail_type"}
# What a spreadsheet would run, after any apostrophes that already guard it.
_FORMULA = re.compile(r"'*(\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r])")
_QUOTED = re.compile(r' *"(?:[^"]|"")*"')
_NUMBER = re.compile(r"-\d+(\.\d+)?")


class Header(NamedTuple):
    lines_above: int
    separator: str


def find_header(lines: Sequence[str]) -> Header | None:
    """The line and the separator that give the most of our field names. Titles may stand above."""
    best, most = None, (0, False)
    for number, line in enumerate(takewhile(lambda line: not TAG.search(line), lines)):
        for separator in ",;\t|":
            cells = next(
                csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), []
            )
            names = _KNOWN.intersection(map(standard_name, cells))
            if (rank := (len(names), "text" in names)) > most and names & {
                "text",
                "tokens",
                "label",
            }:
                # In a file of one column, a comma is part of the text.
                best, most = Header(number, separator if len(cells) > 1 else "\0"), rank
    return best


def read_table(lines: Iterator[str], header: Header) -> Iterator[tuple[str, Fields]]:
    """The place and the fields of each row that is not empty."""
    for _ in range(header.lines_above):
        next(lines)
    first = next(lines)
    if header.separator == "\t" and "predicted" not in first:
        lines = (_requoted(line, first.count("\t")) for line in lines)
    rows = _rows(chain([first], (line.removeprefix("\ufeff") for line in lines)), header)
    _, names = next(rows)
    plain = [plain_name(name) for name in names]
    if repeated := [name for name in plain if name and plain.count(name) > 1]:
        raise UserError(f"the header has the column {repeated[0]!r} twice")
    for place, cells in rows:
        if cells == names:  # as when files are joined
            continue
        if any(cell.strip() for cell in cells[len(names) :]):
            raise UserError(
                f"{place}: the row has {len(cells)} cells, but the header has {len(names)}; "
                f"put double quotes around a cell that contains {header.separator!r}"
            )
        fields = {
            name.strip() or f"column_{number}": cell
            for number, (name, cell) in enumerate(zip(names, cells + [""] * len(names)), 1)  # noqa: B905
            if name.strip() or cell.strip()
        }
        if "predicted" in names:  # We wrote it.
            fields = {_unguarded(name): _unguarded(cell) for name, cell in fields.items()}
        yield place, fields


def _requoted(line: str, tabs: int) -> str:
    """Programs write TSV without quoting, so a quote that opens a full row's cell may be text."""
    cells = line.rstrip("\r\n").split("\t")
    if len(cells) != tabs + 1:
        return line
    return (
        "\t".join(c if _QUOTED.fullmatch(c) else '"' + c.replace('"', '""') + '"' for c in cells)
        + "\n"
    )


def _rows(lines: Iterator[str], header: Header) -> Iterator[tuple[str, list[str]]]:
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
    while True:
        place = f"line {header.lines_above + reader.line_num + 1}"
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            advice = (
                "is a quote left open, or the text too long?"
                if "limit" in str(error)
                else 'a cell that starts with " must end with one, and double those inside it'
            )
            raise UserError(f"{place}: {error}; {advice}") from None
        if any(cell.strip() for cell in cells):
            yield place, cells


def write_table(
    file: TextIO, records: Iterable[Fields], names: Sequence[str], separator: str
) -> None:
    # Quoted, a text keeps its leading spaces, on which its offsets depend.
    writer = csv.writer(file, delimiter=separator, quoting=csv.QUOTE_NONNUMERIC)
    csv.writer(file, delimiter=separator).writerow(map(_cell, names))
    for record in records:
        writer.writerow(_cell(_value(record, name)) for name in names)


def _value(record: Fields, name: str) -> Any:
    value = record.get(name, "")
    if value is None:
        return NO_RELATION if standard_name(name) in ("label", "predicted") else ""
    return value


def _cell(value: Any) -> str | float:
    if type(value) in (int, float):
        return value
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
