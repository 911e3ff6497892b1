"""Few-shot evaluation on episodes."""

import logging
from collections.abc import Iterator, Mapping

import numpy as np
from ml_collections import ConfigDict

from tfc_jax.data.corpus import Corpus
from tfc_jax.data.episodes import NONE, Setting
from tfc_jax.errors import UserError
from tfc_jax.evaluation.encoded import EncodedCorpus, Text, Trial
from tfc_jax.evaluation.trials import draw_trials, labels_of, with_altered, with_strangers
from tfc_jax.inference.calibration import (
    IN_CHOSEN_PAIRS,
    NEVER,
    NoneRates,
    best_or_none,
    probabilities,
)
from tfc_jax.reports.results import Result, calibration_error, share

log = logging.getLogger(__name__)

FEW_SENTENCES = 100

Fitted = Mapping[str, np.ndarray]


class Evaluation:
    """A corpus's episodes, in each of the config's settings that it is large enough for."""

    def __init__(self, corpus: Corpus, config: ConfigDict) -> None:
        self.corpus = corpus
        self._none_rates = config.get("none_rates", ())
        self.trials: dict[Setting, list[Trial]] = {}
        problems = []

        def add(setting: Setting) -> None:
            self.trials[setting] = draw_trials(corpus, corpus.sampler(setting), config.queries)

        for ways, shots in config.settings:
            try:
                add(Setting(ways, shots, config.queries_per_class))
            except UserError as error:
                problems.append(error)
        if not self.trials:  # A small file gets the largest setting of one shot that it allows.
            add(Setting(max(2, min(5, corpus.relations_with(2))), 1, 1))
        for problem in problems:
            log.warning("Skipping a setting. %s.", problem)
        if len(corpus.labels) < FEW_SENTENCES:
            log.warning(
                "%s has only %d sentences, so new ones may score far outside the intervals.",
                corpus.name,
                len(corpus.labels),
            )

    def __call__(self, encoded: EncodedCorpus, fitted: Fitted) -> list[Result]:
        """Without `none_rates` in the config, or a calibration in `fitted`, only accuracy."""
        results: list[Result] = []
        fitted = fitted if self._none_rates else {}
        for text in encoded.texts:
            for setting, trials in self.trials.items():
                results += self.closed(encoded, setting, trials, text, fitted)
            if encoded.can_describe(text):
                for ways, (setting, trials) in {
                    s.ways: (s, t) for s, t in self.trials.items()
                }.items():
                    bare = [
                        t._replace(draw=t.draw._replace(support=np.zeros((ways, 0), int)))
                        for t in trials
                    ]
                    results += self.closed(encoded, setting._replace(shots=0), bare, text, fitted)
        if "none" in fitted:
            for text in dict.fromkeys([encoded.texts[0], encoded.texts[-1]]):
                results += self._open(encoded, text, fitted)
        return results

    def closed(
        self,
        encoded: EncodedCorpus,
        setting: Setting,
        trials: list[Trial],
        text: Text,
        fitted: Fitted,
    ) -> Iterator[Result]:
        """Every query is of one of its episode's classes."""
        scores, labels = encoded.score(trials, text), labels_of(trials)
        correct = scores.logits.argmax(axis=1).reshape(labels.shape) == labels
        yield share(self.corpus.name, _name(setting, text), "accuracy", correct)
        if "temperature" in fitted:
            confidence = probabilities(scores, fitted, NEVER).max(axis=1).reshape(labels.shape)
            yield calibration_error(self.corpus.name, _name(setting, text), confidence, correct)

    def _open(self, encoded: EncodedCorpus, text: Text, fitted: Fitted) -> Iterator[Result]:
        """Some queries are of no class, and the model may say so."""

        def answers(trials: list[Trial], rates: NoneRates) -> np.ndarray:
            rows = probabilities(encoded.score(trials, text), fitted, rates)
            return best_or_none(rows).reshape(len(trials), -1)

        for setting, trials in self.trials.items():
            if setting.ways != self._fewest_ways:
                continue
            name = _name(setting, text)
            for rate in self._none_rates if len(set(self.corpus.labels)) > setting.ways else ():
                mixed = with_strangers(self.corpus, trials, rate)
                correct = answers(mixed, NoneRates(rate)) == labels_of(mixed)
                yield share(self.corpus.name, f"{name}+{rate:.0%}-none", "accuracy", correct)
            for kind, pairs in encoded.altered.items():
                altered = with_altered(self.corpus, trials[:400], pairs, 1.0)
                if (counted := labels_of(altered) == NONE).any():
                    kept = answers(altered, IN_CHOSEN_PAIRS) == labels_of(trials[:400])
                    metric = f"{kind}_pair_keeps_label"
                    yield share(self.corpus.name, name, metric, kept, counted)

    @property
    def _fewest_ways(self) -> int:
        return min(setting.ways for setting in self.trials)


def _name(setting: Setting, text: Text) -> str:
    return f"{setting}+{text}" if text else str(setting)
