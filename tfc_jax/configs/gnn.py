"""GNN with a CNN over GloVe, with or without composition (the paper's Table 3).

    tfc --config=gnn:none --config.episode.ways=10 --config.model.encoder=glove.6B.50d.txt

It has the variants of `fewrel`, and serves only the number of classes that it trains with.
"""

from ml_collections import ConfigDict

from tfc_jax.configs import proto


def get_config(variant: str = "combine") -> ConfigDict:
    config = proto.get_config(variant)
    config.model.kind = "gnn"
    config.model.head.update(units=32, ways=5)
    config.episode.update(ways=5, shots=2, queries=1)
    config.train.update(batch_size=3, head_rate=3e-3)
    return config
