import pytest

from tests.test_classifier import EXAMPLES
from tfc_jax import Entity

spacy = pytest.importorskip("spacy")

TEXT = "Jon Aas waved. Ada Osei founded Brightwell in 2009."


def test_the_component_works_by_sentence_and_survives_saving(small, tmp_path):
    nlp = spacy.blank("en")
    nlp.add_pipe("sentencizer")
    names = {"Jon Aas": "PERSON", "Ada Osei": "PERSON", "Brightwell": "ORG"}
    nlp.add_pipe("entity_ruler").add_patterns(
        [{"pattern": k, "label": v} for k, v in names.items()]
    )
    component = nlp.add_pipe("tfc_relations", config={"model": "since deleted"})
    component.classifier = small
    component.fit(EXAMPLES)
    nlp.to_disk(tmp_path)

    doc = spacy.load(tmp_path)(TEXT)
    [found] = doc._.relations
    assert found[:3] == (
        Entity("Ada Osei", 15, 23, "PERSON"),
        Entity("Brightwell", 32, 42, "ORG"),
        "founded",
    )
    assert found.score == pytest.approx(nlp(TEXT)._.relations[0].score, abs=0.05)
    assert spacy.tokens.Doc(nlp.vocab).from_bytes(doc.to_bytes())._.relations == [found]
    saved = component.to_bytes()
    component.fit(descriptions=["other"])
    assert component.from_bytes(saved).classifier.classes_[0] == "born in"
    assert nlp("")._.relations == []
