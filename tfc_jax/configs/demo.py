"""The paper's model in miniature: MiniLM, on the sample that ships in the package.

    tfc --config=demo

It trains on 20 relations and is scored on 10 others. docs/results.md gives its time and scores.
"""

from ml_collections import ConfigDict

from tfc_jax.configs import fewrel


def get_config(variant: str = "combine") -> ConfigDict:
    config = fewrel.get_config(variant)
    config.data.update(train="demo_train", validation="demo_val")
    config.model.update(
        encoder="sentence-transformers/all-MiniLM-L6-v2", frozen_layers=0, skip_top=0
    )
    config.model.head.update(filters=144, units=72, task_size=288)
    config.episode.shots = 1
    config.train.update(steps=60, embedder_rate=2e-3, save_every=30, validate_every=60)
    config.validation.queries = 500
    config.evaluation.update(settings=((5, 1), (5, 5)), queries=500)
    return config
