"""The paper's model on FewRel 1.0, with BERT-base.

    tfc --config=fewrel          # Mode 2, `combine`
    tfc --config=fewrel:gate     # Mode 1; `concat` and `none` are the ablations

docs/results.md gives the run time and the scores, and docs/training.md explains each field.
"""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder


def get_config(variant: str = "combine") -> ConfigDict:
    return ConfigDict(
        {
            "seed": 0,
            "precision": "auto",
            "init_from": placeholder(str),
            "data": {
                "train": "train_wiki",
                "validation": "val_wiki",
                "transfer": placeholder(str),
                "test": placeholder(str),
                "descriptions": placeholder(str),
            },
            "model": {
                "kind": "tfc",
                "saved_as": "float32",
                "encoder": "google-bert/bert-base-uncased",
                "lora_rank": 16,
                "frozen_layers": 5,
                "skip_top": 2,
                "max_length": 128,
                "head": {
                    "position_size": 5,
                    "max_distance": 40,
                    "filters": 200,
                    "units": 100,
                    "composition": variant,
                    "task_size": 400,
                    "dropout": 0.0,
                },
            },
            "episode": {"ways": 8, "shots": 2, "queries": 1},
            "train": {
                "steps": 900,
                "max_passes": 20,
                "batch_size": 1,
                "accumulate": 1,
                "embedder_rate": 1e-3,
                "head_rate": 2e-6,
                "head_delay": 0.9,
                "marker_weight": 1.0,
                "warmup": 0.1,
                "final_rate": 0.0,
                "weight_decay": 0.01,
                "clip_norm": 1.0,
                "save_every": 20,
                "validate_every": 900,
                "patience": 0,
            },
            "validation": {
                "settings": ((5, 1),),
                "queries": 1000,
                "queries_per_class": 1,
                "examples_per_relation": 25,
            },
            "calibration": {"settings": ((2, 5), (5, 1)), "queries": 500},
            "evaluation": {
                "settings": ((5, 1), (5, 5), (10, 1), (10, 5)),
                "queries": 10_000,
                "queries_per_class": 1,
                "none_rates": (),
                "transfer_examples_per_relation": 100,
            },
        }
    )
