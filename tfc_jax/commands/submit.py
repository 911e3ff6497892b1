"""`tfc submit`: answers the FewRel leaderboard's input files, in the zip that it expects."""

import json
import zipfile
from collections.abc import Sequence
from pathlib import Path

from tfc_jax import devices, storage
from tfc_jax.bundle import Bundle
from tfc_jax.data.leaderboard import SheetReader
from tfc_jax.data.relations import read_descriptions
from tfc_jax.errors import UserError, at
from tfc_jax.inference.calibration import NoneRates, best_or_none, probabilities
from tfc_jax.inference.matchers import make_matcher
from tfc_jax.inference.scores import Scores


def submit(
    model: str | Path, inputs: Sequence[Path], descriptions: Path | None, output: Path, context: int
) -> None:
    if output.suffix.lower() != ".zip" or not output.parent.is_dir():
        raise UserError(f"{output}: the output must be a .zip file in a folder that exists")
    read = SheetReader()
    sheets = {path: read(path) for path in inputs}
    names = [sheet.answer_name for sheet in sheets.values()]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise UserError(
            f"two inputs would both be answered in {repeated[0]}; give each its own --output"
        )
    about = read_descriptions(descriptions) if descriptions else {}
    used = {name for sheet in sheets.values() for row in sheet.relations for name in row}
    about = {name: about[name] for name in sorted(used & about.keys())}
    if descriptions and not about:
        raise UserError(f'{descriptions} describes no "relation" that the episodes name')

    bundle = Bundle.load(storage.model_folder(model), devices.announce("auto"))
    matcher = make_matcher(bundle.use_context(context))
    if about and not matcher.reads_text:
        raise UserError("this model reads no descriptions")
    encoded = matcher.encode(bundle.tokenize(list(read.examples)), "Encoding")
    sentences = [bundle.tokenize.describe(r.name, r.description) for r in about.values()]
    texts = dict(zip(about, matcher.encode(sentences), strict=True))

    with storage.replacing(output) as partial, zipfile.ZipFile(partial, "w") as archive:
        for path, sheet in sheets.items():
            ways = len(sheet.draws[0].support)
            rows = [list(map(texts.get, row)) or [None] * ways for row in sheet.relations]
            with at(path):
                scores = Scores(*(x[:, 0] for x in matcher.episodes(encoded, sheet.draws, rows)))
            rates = NoneRates(float(sheet.none_rate or 0))
            answers = best_or_none(probabilities(scores, bundle.fitted, rates))
            archive.writestr(sheet.answer_name, json.dumps(answers.tolist()))
