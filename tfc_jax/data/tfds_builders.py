"""TensorFlow Datasets builders for FewRel and CrossRE. They need no TensorFlow."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core.download.checksums import UrlInfo

from tfc_jax.data import releases
from tfc_jax.data.example import Example
from tfc_jax.data.files import labelled, pairs_of, read_examples
from tfc_jax.data.relations import Description, read_descriptions

Record = dict[str, Any]


class _Pinned(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """JSON files with known checksums. Records are numbered, because TFDS shuffles them."""

    base_url: str
    files: Mapping[str, tuple[int, str]]

    def _describe(self, homepage: str, features: Record) -> tfds.core.DatasetInfo:
        return tfds.core.DatasetInfo(
            builder=self,
            description=self.__doc__,
            features=tfds.features.FeaturesDict({"number": np.int32} | features),
            homepage=homepage,
        )

    def _url(self, name: str) -> str:
        return f"{self.base_url}/{name}.json"

    @property
    def url_infos(self) -> dict[str, UrlInfo]:
        return {
            self._url(name): UrlInfo(tfds.core.utils.Size(size), sha256, f"{Path(name).name}.json")
            for name, (size, sha256) in self.files.items()
        }

    def _download(self, manager: tfds.download.DownloadManager) -> dict[str, Path]:
        paths = manager.download({name: self._url(name) for name in self.files})
        return {name: Path(path) for name, path in paths.items()}

    def _generate_examples(self, records: Iterable[Record]) -> Iterator[tuple[int, Record]]:
        return ((n, {"number": n} | record) for n, record in enumerate(records))

    @classmethod
    def records(cls, split: str) -> list[Record]:
        """Downloads the files unless they are cached, and returns a split in their order."""
        builder = cls(file_format="parquet")  # The default, array_record, exists on Linux only.
        builder.download_and_prepare(
            download_config=tfds.download.DownloadConfig(
                try_download_gcs=False, force_checksums_validation=True
            )
        )
        return sorted(builder.as_data_source(split), key=lambda record: record["number"])


class Fewrel(_Pinned):
    """FewRel 1.0 and 2.0 (Han et al. 2018, Gao et al. 2019), under the MIT licence."""

    VERSION = tfds.core.Version("1.1.0")
    base_url = releases.FEWREL_URL
    files = releases.FEWREL_FILES | {"pid2name": releases.FEWREL_NAMES}

    def _info(self) -> tfds.core.DatasetInfo:
        span, text = tfds.features.Tensor(shape=(2,), dtype=np.int32), tfds.features.Text()
        features = dict.fromkeys(["text", "label", "name", "description"], text)
        return self._describe(
            "https://github.com/thunlp/FewRel", features | {"head": span, "tail": span}
        )

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Any]:
        paths = self._download(dl_manager)
        names = read_descriptions(paths.pop("pid2name"))

        def records(path: Path) -> Iterator[Record]:
            for e in read_examples(path):
                about = names.get(str(e.label), Description())
                record = {"text": e.text, "head": e.head, "tail": e.tail, "label": e.label}
                yield record | {"name": about.name, "description": about.description}

        return {split: self._generate_examples(records(path)) for split, path in paths.items()}


class Crossre(_Pinned):
    """CrossRE 2.0 (Bassignana and Plank 2022, Bassignana et al. 2024), under GPL-3.0.

    A record is a sentence, with its entities and relations, as its line of JSON.
    """

    VERSION = tfds.core.Version("2.0.0")
    base_url = releases.CROSSRE_URL
    files = releases.CROSSRE_FILES

    def _info(self) -> tfds.core.DatasetInfo:
        return self._describe("https://github.com/mainlp/CrossRE", {"json": tfds.features.Text()})

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Any]:
        paths = self._download(dl_manager)
        return {
            split: self._generate_examples(
                [{"json": line} for name in names for line in paths[name].read_bytes().splitlines()]
            )
            for split, names in releases.CROSSRE_SPLITS.items()
        }


def load_fewrel(split: str) -> tuple[list[Example], dict[str, Description]]:
    records = Fewrel.records(split)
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


def load_crossre(split: str, all_pairs: bool) -> list[Example]:
    sentences = ((split, json.loads(record["json"])) for record in Crossre.records(split))
    return labelled(pairs_of(sentences, all_pairs))
