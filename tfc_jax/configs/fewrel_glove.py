"""The paper's model on GloVe instead of BERT (its Table 4).

    tfc --config=fewrel_glove --config.model.encoder=glove.6B.50d.txt

It has the variants of `fewrel`. With TFC_DATA set, the file may be in its `glove` folder instead.
"""

from ml_collections import ConfigDict

from tfc_jax.configs import fewrel


def get_config(variant: str = "combine") -> ConfigDict:
    config = fewrel.get_config(variant)
    config.model.update(encoder="glove", lora_rank=0, frozen_layers=0, skip_top=0)
    config.model.head.update(filters=144, units=72, task_size=288)
    config.train.update(steps=2000, save_every=500, validate_every=2000)
    config.train.update(head_rate=2e-3, head_delay=0.0, marker_weight=0.0)
    config.validation.update(queries=2000, examples_per_relation=100)
    return config
