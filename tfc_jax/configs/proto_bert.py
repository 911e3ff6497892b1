"""Proto on BERT's states at the markers, with or without composition (the paper's Table 3).

    tfc --config=proto_bert:none

It has the variants and the encoder of `fewrel`.
"""

from ml_collections import ConfigDict

from tfc_jax.configs import fewrel


def get_config(variant: str = "combine") -> ConfigDict:
    config = fewrel.get_config(variant)
    config.model.kind = "proto"
    del config.model.head.units, config.train.head_delay
    config.model.head.update(filters=0, task_size=0)
    config.train.update(head_rate=1e-4, marker_weight=0.0)
    return config
