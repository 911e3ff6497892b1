import hashlib
import json
import threading
from collections import Counter
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tfc_jax.data.example import Example
from tfc_jax.data.files import read_examples
from tfc_jax.data.relations import Description
from tfc_jax.data.releases import CROSSRE_FILES, FEWREL_FILES
from tfc_jax.data.sources import load_descriptions, load_examples
from tfc_jax.data.tfds_builders import Crossre, Fewrel
from tfc_jax.errors import UserError

RECORD = {
    "tokens": ["Lyon", " ", "on", "the", "Rhône", "Lyon"],
    "h": ["x", "Q1", [[0], [5]]],
    "t": ["y", "Q2", [[3, 4]]],
}
FILE = {f"P{number}": [RECORD] for number in range(20, 0, -1)}
SENTENCE = {
    "sentence": ["Lyon", "on", "the", "Rhône"],
    "ner": [[0, 0, "city"], [2, 3, "river"]],
    "relations": [[0, 0, 2, 3, "physical", ""], [0, 0, 2, 3, "named", ""]],
}
EXAMPLES = [Example("Lyon   on the Rhône Lyon", (0, 4), (10, 19), label) for label in FILE]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_reads_the_first_mention(tmp_path, encoding):
    path = tmp_path / "mine.json"
    path.write_text(json.dumps(FILE, ensure_ascii=False, indent=1), encoding, newline="\r\n")
    assert load_examples(str(path)) == EXAMPLES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no examples"),
        ('{"a": [],\n"b"', "line 2"),
        ("[1]", "record 1: expected an object"),
        ("{}", "no examples"),
        ('{"a": [], "a": []}', "'a' occurs twice"),
        ({"tokens": "Lyon"}, "'a', example 2: expected \"tokens\""),
        ({"h": "Lyon"}, 'expected "h" to be'),
        ({"t": ["y", "Q2", [[]]]}, 'expected "t" to be'),
        ({"t": ["y", "Q2", [[2, 4]]]}, "not consecutive"),
        ({"t": ["y", "Q2", [[5, 6]]]}, "tail is at tokens 5 to 6"),
        ({"h": ["y", "Q2", [[-1]]]}, "head is at tokens -1"),
        ({"h": ["y", "Q2", [[1]]]}, "head is blank"),
    ],
)
def test_bad_files_name_the_place_and_the_cause(tmp_path, content, message):
    path = tmp_path / "bad.json"
    path.write_text(
        content if isinstance(content, str) else json.dumps({"a": [RECORD, RECORD | content]})
    )
    with pytest.raises(UserError, match=f"bad.json: .*{message}"):
        read_examples(path)


@pytest.fixture
def served_file(tmp_path, monkeypatch):
    """Points the builders at a loopback server that holds small splits."""
    files = {}
    for name, value in {"val_wiki": FILE, "pid2name": {"P1": ["next to", "beside"]}}.items():
        (tmp_path / f"{name}.json").write_bytes(content := json.dumps(value).encode())
        files[name] = len(content), hashlib.sha256(content).hexdigest()
    domains = {}
    for name in CROSSRE_FILES:
        (path := tmp_path / f"{name}.json").parent.mkdir(exist_ok=True)
        path.write_bytes(content := json.dumps(SENTENCE | {"doc_key": f"{path.stem}-1"}).encode())
        domains[name] = len(content), hashlib.sha256(content).hexdigest()
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for builder, served in ((Fewrel, files), (Crossre, domains)):
            monkeypatch.setattr(builder, "base_url", f"http://127.0.0.1:{server.server_port}")
            monkeypatch.setattr(builder, "files", served)
        monkeypatch.setattr("tensorflow_datasets.core.constants.DATA_DIR", str(tmp_path / "cache"))
        monkeypatch.delenv("TFC_DATA", raising=False)
        yield tmp_path / "val_wiki.json"
        server.shutdown()


def test_download_keeps_the_order_and_is_cached(served_file, capsys):
    assert load_examples("val_wiki") == EXAMPLES
    served_file.unlink()
    assert load_examples("val_wiki") == EXAMPLES
    assert load_descriptions("val_wiki")["P1"] == Description("next to", "beside")
    assert capsys.readouterr().out == ""


def test_crossre_downloads_with_its_domains_and_all_its_labels(served_file):
    pair = Example(
        "Lyon on the Rhône", (0, 4), (8, 17), "physical", "city", "river", "ai", ("named",)
    )
    examples = load_examples("crossre_dev")
    assert (examples[0], [e.domain for e in examples].count("news")) == (pair, 2)
    unrelated = replace(pair.swapped(), label=None, other_labels=())
    assert load_examples("crossre_dev", all_pairs=True)[:2] == [pair, unrelated]


@pytest.mark.parametrize("fault", ["404", "checksum"])
def test_a_failed_download_says_how_to_use_a_folder(served_file, fault):
    if fault == "404":
        served_file.unlink()
    else:
        served_file.write_text(served_file.read_text().replace("Lyon", "Nice"))
    with pytest.raises(UserError, match=f"(?s)could not download.*{fault}.*set TFC_DATA=DIR"):
        load_examples("val_wiki")


def test_a_wrong_data_folder_is_not_replaced_by_a_download(tmp_path, monkeypatch):
    monkeypatch.setenv("TFC_DATA", str(tmp_path))
    with pytest.raises(UserError, match=r"val_wiki\.json does not exist"):
        load_examples("val_wiki")


@pytest.mark.parametrize(
    ("split", "relations", "count"),
    [("val_wiki", 16, 11_200), ("val_semeval", 17, 8851), ("val_pubmed", 10, 1000)],
)
def test_official_files(fewrel_folder, split, relations, count):
    content = (fewrel_folder / f"{split}.json").read_bytes()
    assert (len(content), hashlib.sha256(content).hexdigest()) == FEWREL_FILES[split]
    examples = load_examples(split)
    assert (len({example.label for example in examples}), len(examples)) == (relations, count)


def test_demo_sample():
    train, validation = load_examples("demo_train"), load_examples("demo_val")
    assert list(Counter(example.label for example in train + validation).values()) == [15] * 30
    assert len({example.text for example in train + validation}) == 450
    assert validation[2] == Example(
        "Mira Shah, Dev Shah's younger sister, is a vet.", (11, 19), (0, 9), "sibling of"
    )
