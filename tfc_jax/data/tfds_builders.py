"""A TensorFlow Datasets builder for FewRel. It needs no TensorFlow."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core.download.checksums import UrlInfo

from tfc_jax.data.example import Example
from tfc_jax.data.files import read_examples
from tfc_jax.data.relations import Description, read_descriptions
from tfc_jax.data.sources import FEWREL_FILES, FEWREL_NAMES, FEWREL_URL


class Fewrel(tfds.core.GeneratorBasedBuilder):
    """FewRel 1.0 and 2.0 (Han et al. 2018, Gao et al. 2019), under the MIT licence."""

    VERSION = tfds.core.Version("1.1.0")
    base_url = FEWREL_URL
    files = FEWREL_FILES | {"pid2name": FEWREL_NAMES}

    def _info(self) -> tfds.core.DatasetInfo:
        span = tfds.features.Tensor(shape=(2,), dtype=np.int32)
        text = tfds.features.Text()
        features = {"number": np.int32, "text": text, "head": span, "tail": span, "label": text}
        features |= {"name": text, "description": text}
        return tfds.core.DatasetInfo(
            builder=self,
            description=Fewrel.__doc__,
            features=tfds.features.FeaturesDict(features),
            homepage="https://github.com/thunlp/FewRel",
        )

    def _url(self, split: str) -> str:
        return f"{self.base_url}/{split}.json"

    @property
    def url_infos(self) -> dict[str, UrlInfo]:
        return {
            self._url(split): UrlInfo(tfds.core.utils.Size(size), sha256, f"{split}.json")
            for split, (size, sha256) in self.files.items()
        }

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Any]:
        paths = dl_manager.download({split: self._url(split) for split in self.files})
        names = read_descriptions(Path(paths.pop("pid2name")))
        return {split: self._generate_examples(Path(path), names) for split, path in paths.items()}

    def _generate_examples(
        self, path: Path, names: dict[str, Description]
    ) -> Iterator[tuple[int, dict[str, Any]]]:
        for number, e in enumerate(read_examples(path)):
            about = names.get(str(e.label), Description())
            record = {"number": number, "text": e.text, "head": e.head, "tail": e.tail}
            record |= {"label": e.label, "name": about.name, "description": about.description}
            yield number, record


def load_split(split: str) -> tuple[list[Example], dict[str, Description]]:
    """Downloads FewRel unless it is cached, and returns a split in the order of its file."""
    builder = Fewrel(file_format="parquet")  # The default, array_record, exists on Linux only.
    download = tfds.download.DownloadConfig(try_download_gcs=False, force_checksums_validation=True)
    builder.download_and_prepare(download_config=download)
    records = sorted(builder.as_data_source(split), key=lambda record: record["number"])
    examples = [
        Example(
            r["text"].decode(),
            tuple(r["head"].tolist()),
            tuple(r["tail"].tolist()),
            r["label"].decode(),
        )
        for r in records
    ]
    return examples, {
        r["label"].decode(): Description(r["name"].decode(), r["description"].decode())
        for r in records
    }
