"""Entities, as users give them."""

import unicodedata

import numpy as np
import pytest

from tfc_jax.data.example import Example
from tfc_jax.data.pairs import Entity, find_entities, ordered_pairs
from tfc_jax.data.records import to_example
from tfc_jax.data.relations import Description
from tfc_jax.errors import UserError


def fields(text, head, tail):
    return {"text": text, "head": head, "tail": tail}


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ("<E2> Bo</E2> met <e1>Al </e1>", " <e2>Bo</e2> met <e1>Al</e1> "),
        ("<e1>Bank of <e2>Peru</e2></e1>", "<e1>Bank of <e2>Peru</e1></e2>"),
        ("<e1>a</e1><e2>b</e2>", "<e1>a</e1><e2>b</e2>"),
        (fields("Annual: Ann, Bo", "Ann", "Bo"), "Annual: <e1>Ann</e1>, <e2>Bo</e2>"),
        (fields("Al's New\nYork", "al", "New York"), "<e1>Al</e1>'s <e2>New\nYork</e2>"),
        (fields("York Uni in York", "York Uni", "York"), "<e1>York Uni</e1> in <e2>York</e2>"),
        (fields("Al, born 1950", (0, 2), 1950.0), "<e1>Al</e1>, born <e2>1950</e2>"),
        (fields("🎉 Al @ #1", np.array([2, 4]), "[7, 9]"), "🎉 <e1>Al</e1> @ <e2>#1</e2>"),
        (fields("北京是中国的首都", "北京", [3, 5]), "<e1>北京</e1>是<e2>中国</e2>的首都"),
        (fields("Лион на Роне", "Лион", "роне"), "<e1>Лион</e1> на <e2>Роне</e2>"),
        (fields("O\u2019Neil, Bo", "O'Neil", [8.0, "10"]), "<e1>O\u2019Neil</e1>, <e2>Bo</e2>"),
        (fields("C++ (x) y", "C++", "(x)"), "<e1>C++</e1> <e2>(x)</e2> y"),
        (fields("<e1>a</e1> <e2>b</e2>", "a", [2, 3]), "<e1>a</e1> <e2>b</e2>"),
    ],
)
def test_entities_are_found(record, expected):
    assert to_example(record) == to_example(expected.replace("</e1></e2>", "</e2></e1>"))


def test_accents_match_in_either_form():
    text = unicodedata.normalize("NFD", "Rhône and José")
    assert to_example(fields(text, "Rhône", "José")) == Example(text, (0, 6), (11, 16))
    with pytest.raises(UserError, match="inside a longer word"):
        to_example(fields(text, "Rhône", "Jose"))


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (fields("Al met Bo", "Cy", "Bo"), "the head 'Cy' does not occur"),
        (fields("Al met Bo and Bo", "Al", "Bo"), r"the tail 'Bo' occurs 2 times.*\[7, 9\]"),
        (fields("Annual fee", "Ann", "fee"), "only inside a longer word"),
        (fields("Al met Bo", [0, 2], [7, 10]), "out of range: the text has 9"),
        (fields("Al met Bo", [-2, 2], [7, 9]), "out of range"),
        (fields("Al met Bo", [2, 0], [7, 9]), "reversed"),
        (fields("Al met Bo", [0, 1], [2, 3]), "'A', which is not whole words.*not tokens"),
        (fields("Al met Bo", "Al", [0, 2]), "the same words"),
        (fields("Al met Bo", "Al", " "), "the tail is missing or blank"),
        (fields("Al met Bo", "Al", [1, 2, 3]), r"its text or \[start, end\]"),
        (fields("<e1>Al</e1> <e2>Bo</e2>", "Bo", "Al"), "tags or offsets mark 'Al'"),
        (fields("Al met Bo", "Al", "Bo") | {"tail_start": 3, "tail_end": 6}, "mark 'met'"),
        ("Al met Bo", "<e1> is missing"),
        ({"text": "Al met Bo", "who": "Al", "whom": "Bo"}, "among the fields text, who, whom"),
        ("<e1>Al</e1> met <e2>Bo", "<e2> is not closed"),
        ("<e1>Al<e1> met <e2>Bo</e2>", "<e1> occurs twice"),
        ("Al</e1> met <e2>Bo</e2>", "has no <e1> before it"),
        ("<e1> </e1> met <e2>Bo</e2>", "the head is blank"),
        ("<e1>\ud83c</e1> <e2>Bo</e2>", "half of a character"),
        pytest.param("<e1>a</e1> <e2>b</e2>" + " c" * 50_000, "limit is 100,000", id="long"),
        (7, "expected text"),
    ],
)
def test_faults_are_named(record, message):
    with pytest.raises(UserError, match=message):
        to_example(record)


@pytest.mark.parametrize("seed", range(30))
def test_tags_offsets_and_tokens_agree(seed):
    rng = np.random.default_rng(seed)
    words = rng.choice(["a", "Rhône", "🎉", "中国", "<b>", "[SEP]", "@", "it's"], 12).tolist()
    head, tail = (tuple(sorted(rng.choice(13, 2, replace=False).tolist())) for _ in "ht")
    example = Example.from_words(words, head, tail if tail != head else (0, 12))
    assert example.text[slice(*example.head)] == " ".join(words[slice(*head)])
    assert to_example(example.tagged()) == example
    assert to_example(fields(example.text, example.head, example.tail)) == example


def test_entities_for_extraction():
    text = "Al met Bo, and Bo met Cy in Oslo"
    given = [("Cy", "PER"), "Bo", (0, 2), {"start": 28, "end": 32, "type": "LOC"}, (0, 2, "PER")]
    assert find_entities(text, given) == [
        Entity("Al", 0, 2, "PER"),
        Entity("Bo", 7, 9),
        Entity("Bo", 15, 17),
        Entity("Cy", 22, 24, "PER"),
        Entity("Oslo", 28, 32, "LOC"),
    ]
    assert len(ordered_pairs(text, find_entities(text, given))) == 5 * 4 - 2
    with pytest.raises(UserError, match=r"entities\[1\] 'Di' does not occur"):
        find_entities(text, ["Al", "Di"])


def test_a_name_inside_another_entity_is_not_a_mention_unless_it_is_the_only_one():
    found = find_entities("York Times left York", ["York", "York Times", "Times"])
    assert [entity[:2] for entity in found] == [("York Times", 0), ("Times", 5), ("York", 16)]


@pytest.mark.parametrize(("between", "pairs"), [(100, 2), (101, 0)])
def test_distant_entities_are_not_paired(between, pairs):
    text = f"Al {'and ' * between}Bo"
    assert len(ordered_pairs(text, find_entities(text, ["Al", "Bo"]))) == pairs


def test_too_many_pairs_are_refused():
    with pytest.raises(UserError, match="more than 10,000 pairs"):
        ordered_pairs("a b " * 2500, find_entities("a b " * 2500, ["a", "b"]))


@pytest.mark.parametrize(
    ("label", "name"),
    [
        ("org:founded_by", "org founded by"),
        ("birthPlace", "birth Place"),
        ("Cause-Effect(e2,e1)", "Effect - Cause"),
        ("P177", ""),
        (3, ""),
    ],
)
def test_a_label_serves_as_a_name_unless_it_is_a_code(label, name):
    assert Description.of(label).name == name


@pytest.mark.parametrize("seed", range(20))
def test_tags_offsets_and_names_all_find_the_same_spans(seed):
    rng = np.random.default_rng(seed)
    stems = ["Lyon", "Rhône", "O'Neil", "a+b", "U.S", "Ελλάδα", "x<y"]
    words = [f"{stem}{number}n" for number, stem in enumerate(rng.choice(stems, 9))]
    head, tail = rng.permutation(np.sort(rng.choice(10, 4, replace=False)).reshape(2, 2)).tolist()
    example = Example.from_words(words, head, tail)
    names = {"head": " ".join(words[slice(*head)]), "tail": " ".join(words[slice(*tail)])}
    for record in (
        example.tagged(),
        {"text": example.text, "head": example.head, "tail": example.tail},
        {"text": example.text, **names},
        {"tokens": words, "h": {"pos": head}, "t": {"pos": tail}},
    ):
        assert to_example(record) == example
