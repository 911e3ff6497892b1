"""Files, as people and their programs save them."""

import csv
import json

import numpy as np
import pytest

from tfc_jax.data.example import Example
from tfc_jax.data.files import read_examples, read_records
from tfc_jax.data.output import write_records
from tfc_jax.data.records import to_example
from tfc_jax.data.relations import Description, read_descriptions
from tfc_jax.errors import UserError

EXPECTED = [
    Example("Lyon , on the Rhône", (0, 4), (14, 19), "next to"),
    Example("Bo met Al", (7, 9), (0, 2), None),
]
TAGGED = [example.tagged() for example in EXPECTED]
CSV = (
    'text,head,tail,label\n"Lyon , on the Rhône",Lyon,Rhône,next to\nBo met Al,Al,Bo,no_relation\n'
)
ROWS = [
    {"text": "Lyon , on the Rhône", "head": "Lyon", "tail": [14, 19], "label": "next to"},
    {"text": TAGGED[1], "label": None},
]
WORDS = [example.text.split() for example in EXPECTED]
PLACES = [(0, 4, "next to"), (2, 0, "NA")]


def lines(records):
    return "\n".join(map(json.dumps, records))


def released(make):
    return [make(words, *place) for words, place in zip(WORDS, PLACES, strict=True)]


TACRED = released(
    lambda words, h, t, label: {
        **{"token": words, "relation": label},
        **{"subj_start": h, "subj_end": h, "obj_start": t, "obj_end": t},
    }
)
FILES = {
    "clean.csv": CSV,
    "windows.CSV": "\ufeff" + CSV.replace("\n", "\r\n"),
    "mac.csv": CSV.replace("\n", "\r"),
    "semicolons.csv": "sep=;\nText; HEAD ;Tail;Label\nLyon , on the Rhône;Lyon;Rhône; next to \n"
    "Bo met Al;Al;Bo;NONE",
    "titled.csv": "My text, and more,,\n\n" + CSV.replace("\n", ",,\n,,,,,\n\n"),
    "joined.csv": CSV.replace("\nBo", "\n\ufefftext,head,tail,label\nBo"),
    "index.csv": f',sentence,relation\n0,"{TAGGED[0]}",next to\n1,{TAGGED[1]},No Relation',
    "offsets.tsv": "text\tHead Start\thead_end\ttail_start\ttail_end\tlabel\n"
    "Lyon , on the Rhône\t0\t4.0\t14\t19\tnext to\nBo met Al\t7\t9\t0\t2\tna",
    "spreadsheet.txt": f"label\ttext\nnext to\t{TAGGED[0]}\nnone\t{TAGGED[1]}",
    "list.json": "\n" + json.dumps(ROWS, indent=1),
    "wrapped.json": json.dumps({"data": ROWS}),
    "compact.json": json.dumps(ROWS),
    "lines.jsonl": "\ufeff" + lines(ROWS).replace("\n", "\r\n\r\n"),
    "semeval.txt": f'1\t"{TAGGED[0]}"\r\nnext to\r\nComment:\r\n\r\n2\t"{TAGGED[1]}"\r\nOther\r\n',
    "tacred.json": json.dumps(TACRED),
    "opennre.txt": lines(
        released(
            lambda words, h, t, label: {
                **{"token": words, "relation": label},
                **{"h": {"pos": [h, h + 1]}, "t": {"pos": [t, t + 1]}},
            }
        )
    ),
    "opennre-characters.txt": lines(
        {"text": e.text, "h": {"pos": e.head}, "t": {"pos": e.tail}, "relation": e.label}
        for e in EXPECTED
    ),
    "fewrel.json": json.dumps(
        dict(
            released(
                lambda words, h, t, label: (
                    label,
                    [{"tokens": words, "h": ["", "", [[h]]], "t": ["", "", [[t]]]}],
                )
            )
        )
    ),
    "crossre.json": lines(
        released(
            lambda words, h, t, label: {
                **{"sentence": words, "ner": []},
                "relations": [[h, h, t, t, label, "", False]],
            }
        )
    ),
}


def write(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_examples(tmp_path, name):
    assert read_examples(write(tmp_path, name, FILES[name])) == EXPECTED


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".json", ".jsonl"])
@pytest.mark.parametrize("name", FILES)
def test_output_reads_back_as_input(tmp_path, name, suffix):
    records = [
        {**r, "predicted": None} for _, r in read_records(write(tmp_path, name, FILES[name]))
    ]
    names = list({name: None for record in records for name in record})
    write_records(output := tmp_path / f"output{suffix}", records, names)
    assert read_examples(output) == EXPECTED


@pytest.mark.parametrize(("name", "header"), [("plain.txt", ""), ("column.csv", "Text\n")])
def test_sentences_alone(tmp_path, name, header):
    path = write(tmp_path, name, header + "\r\n\r\n".join(TAGGED))
    assert [to_example(r).tagged() for _, r in read_records(path)] == TAGGED


def test_quotes_in_a_tsv_that_a_program_wrote_are_text(tmp_path):
    texts = ['"Hi" said Al', '"Al left', 'Bo said"', '"a ""b"""']
    path = write(tmp_path, "a.tsv", "text\tlabel\n" + "".join(f"{text}\tx\n" for text in texts))
    assert [record["text"] for _, record in read_records(path)] == [*texts[:3], 'a "b"']


def test_a_sentence_is_never_taken_for_a_header(tmp_path):
    sentences = [TAGGED[0], "<e1>Al</e1> sent audio, text, and <e2>video</e2>"]
    path = write(tmp_path, "plain.txt", "\n".join(sentences))
    assert [record["text"] for _, record in read_records(path)] == sentences


def test_labels_that_differ_in_case_are_one_label_and_numbers_are_text(tmp_path):
    labels = ["Next to", "NEXT_TO", 3.0, "3", "Other"]
    path = write(tmp_path, "a.jsonl", lines({"text": TAGGED[0], "label": x} for x in labels))
    assert [e.label for e in read_examples(path)] == ["Next to", "Next to", "3", "3", "Other"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "no examples"),
        ("a.csv", CSV.replace("next to", " "), "line 2: the label is blank"),
        ("a.csv", "\n\n" + CSV.replace(",Al,", ",Cy,"), "line 5: the head 'Cy' does not occur"),
        ("a.csv", CSV.replace('"', ""), "line 2: the row has 5 cells, but the header has 4"),
        ("a.csv", CSV.replace('e",', "e,"), "line 2: unexpected end of data"),
        ("a.csv", CSV.replace("tail", "Head"), "the column 'head' twice"),
        ("a.csv", CSV.replace("label", "kind"), "line 2: there is no label field"),
        ("a.csv", CSV.partition("\n")[2], "found no header"),
        ("a.csv", CSV.encode("cp1252"), "not UTF-8"),
        ("a.csv", CSV.encode("utf-16"), "not UTF-8"),
        ("a.txt", "text\n".encode("utf-16-le"), "not UTF-8"),
        ("a.txt", TAGGED[0], "line 1: there is no label field"),
        ("a.jsonl", lines(ROWS) + "\n{", "line 3: not valid JSON"),
        ("a.json", json.dumps([ROWS[0] | {"label": ["a"]}]), "record 1: the label must be one"),
        ("a.json", json.dumps([TACRED[0] | {"obj_end": 5}]), "record 1: the tail is at tokens"),
        pytest.param("a.json", "[" * 100_000, "not valid JSON", id="deep"),
    ],
)
def test_faults_name_the_file_the_place_and_the_cause(tmp_path, name, content, message):
    with pytest.raises(UserError, match=f"^[^:]*{name}: (?!.*{name}).*{message}"):
        read_examples(write(tmp_path, name, content))


@pytest.mark.parametrize("seed", range(10))
def test_cells_cannot_run_as_formulas_and_read_back_unchanged(tmp_path, seed):
    rng = np.random.default_rng(seed)
    cells = ["".join(rng.choice([*"=+-@'\" \t\r\n,;é"], 3)) + "x" for _ in range(50)]
    records = [{"text": cell, "=name": cell, "predicted": cell} for cell in cells]
    write_records(path := tmp_path / "out.csv", records, list(records[0]))
    with path.open(newline="", encoding="utf-8") as file:
        written = [cell for row in csv.reader(file) for cell in row]
    assert not [cell for cell in written if cell.lstrip()[0] in "=+-@" or cell[0] in "\t\r"]
    assert [record for _, record in read_records(path)] == records


def test_a_failed_write_leaves_the_old_output(tmp_path):
    def records():
        yield ROWS[0]
        raise OSError("No space left on device")

    path = write(tmp_path, "out.jsonl", "old")
    with pytest.raises(OSError, match="No space"):
        write_records(path, records(), [])
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"out.jsonl": "old"}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "d.csv",
            "Label;Description;Symmetric;Head Type;note\nwed;married;TRUE;PER|Org;\nown;;;;x",
        ),
        (
            "d.json",
            '{"wed": {"description": "married", "symmetric": true, "head_type": ["PER", "ORG"]},'
            ' "own": null}',
        ),
    ],
)
def test_descriptions(tmp_path, name, content):
    assert read_descriptions(write(tmp_path, name, content)) == {
        "wed": Description("wed", "married", True, ("org", "per")),
        "own": Description("own"),
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("label,description\na,x\nA,y", "line 3: the label 'a' is described twice"),
        ("label,symmetric\na,maybe", "line 2: symmetric must be true or false"),
        ("label,description,symetric\na,x,1", "did you mean symmetric"),
        ("label,meaning\na,x", "line 2: there is no description field"),
    ],
)
def test_faulty_descriptions(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read_descriptions(write(tmp_path, "d.csv", content))


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("samples/semeval2010-train-200.txt", 200),
        ("samples/opennre-wiki80-200.jsonl", 200),
        ("crossre/crossre_*/*-train.json", 2431),
    ],
)
def test_released_files(fewrel_folder, name, count):
    assert sum(len(read_examples(path)) for path in fewrel_folder.parent.glob(name)) == count
