import numpy as np
import pytest

from tests.tiny import MINILM
from tfc_jax import pretrained
from tfc_jax.data import tokens
from tfc_jax.data.example import Example
from tfc_jax.errors import UserError


@pytest.fixture(scope="module")
def tokenizer():
    return pretrained.resolve(MINILM)[1]


def tokenize(tokenizer, text, head, tail, max_length=128, context=0):
    example = Example.from_words(text.split(" "), head, tail, "relation")
    marker = tokens.EntityTokenizer(tokenizer, max_length)
    marker.context = context
    [sentence] = marker([example])
    return " ".join(map(tokenizer.id_to_token, sentence[:, 0])), sentence


def test_markers_roles_and_distances(tokenizer):
    text, sentence = tokenize(tokenizer, "New York hired Ann .", (3, 4), (0, 2))
    assert text == "[CLS] # new york # hired @ ann @ . [SEP]"
    assert sentence[:, 1:].T.tolist() == [
        [0, 6, 2, 2, 7, 0, 4, 1, 5, 0, 0],
        [-6, -5, -4, -3, -2, -1, 0, 0, 0, 1, 2],
        [-1, 0, 0, 0, 0, 1, 2, 3, 4, 5, 6],
    ]


@pytest.mark.parametrize(
    ("head", "tail", "expected"),
    [
        ((0, 1), (1, 2), "@ a @ # b # c"),
        ((0, 3), (1, 2), "@ a # b # c @"),
        ((1, 2), (0, 1), "# a # @ b @ c"),
    ],
)
def test_adjacent_and_nested_entities(tokenizer, head, tail, expected):
    assert tokenize(tokenizer, "a b c", head, tail)[0] == f"[CLS] {expected} [SEP]"


def test_literal_markers_special_tokens_and_blank_words_are_text(tokenizer):
    text, sentence = tokenize(tokenizer, "@ \xa0 a [SEP] # b", (2, 3), (5, 6))
    assert text == "[CLS] @ @ a @ [ sep ] # # b # [SEP]"
    assert sentence[[1, 8], 1].tolist() == [tokens.PLAIN, tokens.PLAIN]


@pytest.mark.parametrize("river", ["Rh\u00f4ne", "Rho\u0302ne"])
def test_roberta_gets_the_tokens_of_the_marked_text(river):
    tokenizer = pretrained.resolve("FacebookAI/roberta-base")[1]
    _, sentence = tokenize(tokenizer, f"Lyon lies on the {river} .", (0, 1), (4, 5))
    assert sentence[:, 0].tolist() == tokenizer.encode(" @ Lyon @ lies on the # Rhône # .").ids


def test_cropping_keeps_both_entities_and_their_nearest_words(tokenizer):
    rng = np.random.default_rng(0)
    for _ in range(50):
        count = rng.integers(40, 600)
        text = " ".join(rng.choice(["cat", "dog", "tree", "unbelievably"], count))
        edges = np.sort(rng.choice(count // 4, 2, replace=False)) * 4
        head, tail = [(start, start + rng.integers(1, 4)) for start in rng.permutation(edges)]
        _, whole = tokenize(tokenizer, text, head, tail, 10_000)
        _, cropped = tokenize(tokenizer, text, head, tail, 40)
        assert len(cropped) == 40
        whole[:, 2:], cropped[:, 2:] = whole[:, 2:].clip(-40, 40), cropped[:, 2:].clip(-40, 40)
        near = [s[np.abs(s[:, 2:]).min(axis=1) <= 1].tolist() for s in (whole, cropped)]
        assert near[0] == near[1]
        assert cropped[[0, -1]].tolist() == whole[[0, -1]].tolist()
        assert (np.diff(cropped[:, 2]) >= 0).all()


@pytest.mark.parametrize(
    ("head", "tail", "context", "expected"),
    [
        ((2, 3), (9, 10), 1, "b @ c @ d e h i # j # k"),
        ((9, 10), (2, 3), 1, "b # c # d e h i @ j @ k"),
        ((2, 3), (9, 10), 2, "a b @ c @ d e f g h i # j # k l"),
        ((2, 10), (3, 4), 1, "b @ c # d # e f g h i j @ k"),
        ((0, 1), (1, 2), 3, "@ a @ # b # c d e"),
    ],
)
def test_context_reaches_twice_as_far_between_the_entities(
    tokenizer, head, tail, context, expected
):
    text, _ = tokenize(tokenizer, " ".join("abcdefghijklm"), head, tail, context=context)
    assert text == f"[CLS] {expected} [SEP]"


def test_a_wide_context_still_keeps_to_the_length_limit(tokenizer):
    arguments = tokenizer, "a " * 99 + "b", (20, 21), (70, 71), 24
    assert tokenize(*arguments, context=50)[0] == tokenize(*arguments)[0]


def test_entities_that_cannot_fit_are_refused(tokenizer):
    with pytest.raises(UserError, match="take 17 tokens"):
        tokenize(tokenizer, "a " * 11 + "b", (0, 10), (11, 12), max_length=16)
