"""Proto with a CNN over GloVe, with or without composition (the paper's Table 3).

    tfc --config=proto:none --config.model.encoder=glove.6B.50d.txt

It has the variants of `fewrel`. With TFC_DATA set, the file may be in its `glove` folder instead.
"""

from ml_collections import ConfigDict

from tfc_jax.configs import fewrel_glove


def get_config(variant: str = "combine") -> ConfigDict:
    config = fewrel_glove.get_config(variant)
    config.model.kind = "proto"
    del config.model.head.units, config.train.head_delay
    config.model.head.update(filters=230, task_size=0, dropout=0.1)
    config.episode.update(ways=16, shots=1, queries=2)
    config.train.update(head_rate=1e-2)
    return config
