"""A user's classes, fitted to a model: examples, descriptions, types and negatives."""

from collections import ChainMap
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Bool

from tfc_jax.bundle import Bundle
from tfc_jax.data.example import Example, Label
from tfc_jax.data.relations import Description
from tfc_jax.data.tokens import Sentence
from tfc_jax.errors import UserError
from tfc_jax.inference.calibration import NoneRates, Probabilities, probabilities
from tfc_jax.inference.scores import Encoded, Matcher

CHUNK = 512  # sentences at a time, so that memory does not grow with the input


class SupportSet:
    def __init__(
        self,
        bundle: Bundle,
        matcher: Matcher,
        examples: Sequence[Example],
        labels: Sequence[Label | None],
        relations: Mapping[Label, Description],
        earlier: SupportSet | None = None,
    ) -> None:
        """Sentences that the `earlier` support set has encoded are not encoded again."""
        self._bundle, self._matcher = bundle, matcher
        self.examples, self.labels, self.relations = examples, labels, relations
        described = [label for label, r in relations.items() if r.has_text and matcher.reads_text]
        if bare := [label for label in relations.keys() - set(labels) if label not in described]:
            reason = "no description" if matcher.reads_text else "this model reads no descriptions"
            raise UserError(f"the relation {bare[0]!r} has no examples, and {reason}")

        # A symmetric relation holds with its entities exchanged, too.
        mirrored = [n for n, x in enumerate(labels) if x is not None and relations[x].symmetric]
        sentences = bundle.tokenize([*examples, *(examples[n].swapped() for n in mirrored)])
        about = [relations[label] for label in described]
        sentences += [bundle.tokenize.describe(r.name, r.description) for r in about]
        self._known: dict[bytes, Encoded] = earlier._known if earlier else {}
        self._recent: dict[bytes, Encoded] = {}
        encoded = self._encode(sentences, "Fitting" if len(sentences) > CHUNK else "")
        known = {s.tobytes(): e for s, e in zip(sentences, encoded, strict=True)}
        if not known.keys() <= self._known.keys():
            self._known = known
        self._encoded = encoded[: len(examples)]

        members: dict[Label | None, list[Encoded]] = {label: [] for label in [*relations, None]}
        for label, example in zip([*labels, *(labels[n] for n in mirrored)], encoded, strict=False):
            members[label].append(example)
        negatives = members.pop(None)
        text_of = dict(zip(described, encoded[len(encoded) - len(described) :], strict=True))
        classes, texts = list(members.values()), [text_of.get(label) for label in relations]
        self._score = matcher.fit(classes, texts)
        if negatives:
            # Negatives have little in common, so those nearest to each relation form a class.
            nearest = self._score(negatives).logits.argmax(axis=1)
            groups = [[negatives[n] for n in np.flatnonzero(nearest == c)] for c in set(nearest)]
            self._score = matcher.fit(classes + groups, texts + [None] * len(groups))

    def probabilities(self, queries: Sequence[Example], rates: NoneRates) -> Probabilities:
        """With no chance of no relation in `rates`, each row sums to 1."""
        ways = len(self.relations)
        result = np.zeros((len(queries), ways))
        allowed = self._allowed(queries)
        if not any(rates):
            allowed[~allowed.any(axis=1)] = True
        possible = np.flatnonzero(allowed.any(axis=1))
        for start in range(0, len(possible), CHUNK):
            chunk = possible[start : start + CHUNK].tolist()
            scores = self._score(self._encode(self._bundle.tokenize([queries[n] for n in chunk])))
            mask = np.full(scores.logits.shape, any(rates))  # for the negatives' classes
            mask[:, :ways] = allowed[chunk]
            result[chunk] = probabilities(scores, self._bundle.fitted, rates, mask)[:, :ways]
        return result

    def nearest(self, queries: Sequence[Example], count: int) -> list[list[tuple[int, float]]]:
        """For each query, the numbers of the most similar examples, with their cosines."""
        if not self.examples:
            return [[] for _ in queries]
        examples = np.array([self._matcher.summary(e) for e in self._encoded])
        found = []
        for start in range(0, len(queries), CHUNK):
            for query in self._encode(self._bundle.tokenize(queries[start : start + CHUNK])):
                cosines = examples @ self._matcher.summary(query)
                best = np.argsort(-cosines, kind="stable")[:count].tolist()
                found.append([(number, float(cosines[number])) for number in best])
        return found

    def _allowed(self, queries: Sequence[Example]) -> Bool[np.ndarray, "queries ways"]:
        allowed = np.ones((len(queries), len(self.relations)), bool)
        for way, relation in enumerate(self.relations.values()):
            if relation.head_type or relation.tail_type:
                allowed[:, way] = [relation.admits(query) for query in queries]
        return allowed

    def _encode(self, sentences: Sequence[Sentence], title: str = "") -> list[Encoded]:
        keys = [sentence.tobytes() for sentence in sentences]
        recent = self._recent  # as when `nearest` follows `predict`
        pairs = zip(keys, sentences, strict=True)
        new = {k: sentence for k, sentence in pairs if k not in self._known and k not in recent}
        fresh = dict(zip(new, self._matcher.encode(list(new.values()), title), strict=True))
        known = ChainMap(fresh, self._known, recent)
        self._recent = {k: known[k] for k in keys}
        return [known[k] for k in keys]
