"""The marker model on FewRel: the recipe of the models that ship in the package.

    tfc --config=fewrel_plus          # `base`, on BERT-base
    tfc --config=fewrel_plus:small    # `small`, on MiniLM-L6

docs/results.md gives the run times and the scores, and docs/training.md explains each field.
"""

from ml_collections import ConfigDict

from tfc_jax.configs import fewrel


def get_config(variant: str = "base") -> ConfigDict:
    config = fewrel.get_config()
    config.data.update(transfer="val_semeval", test="val_pubmed")
    config.model.update(kind="markers", saved_as="float16", frozen_layers=0)
    config.model.head = ConfigDict({"ridge": 1.5, "text_weight": 1.5, "trust": 10.0, "doubt": 0.03})
    config.episode = ConfigDict({"max_ways": 16, "shots": 2, "negatives": 4})
    del config.train.marker_weight, config.train.head_rate, config.train.head_delay
    config.train.update(steps=420, validate_every=420)
    config.calibration.settings = tuple(
        (ways, shots) for ways in (1, 2, 5, 12) for shots in (0, 1, 2, 5, 15, 50)
    )
    config.evaluation.none_rates = (0.15, 0.5)
    if variant == "small":
        config.model.update(encoder="sentence-transformers/all-MiniLM-L6-v2", skip_top=0)
        config.train.update(steps=500, validate_every=500, embedder_rate=2e-3)
    elif variant != "base":
        raise ValueError("the variant must be base or small")
    return config
