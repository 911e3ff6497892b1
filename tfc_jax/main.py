"""The command line: `tfc`, or `python -m tfc_jax.main`."""

import argparse
import contextlib
import logging
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from tfc_jax.errors import UserError

Arguments = tuple[argparse.Namespace, dict[str, str]]


def _path(text: str) -> Path:
    return Path(text).expanduser()  # A shell leaves the tilde in --workdir=~/run.


def parse(arguments: Sequence[str]) -> Arguments:
    """The options, and the `--config.KEY=VALUE` overrides."""
    parser = argparse.ArgumentParser(
        prog="tfc",
        description="Few-shot relation classification. With no command, it trains.",
        allow_abbrev=False,
    )
    commands = parser.add_subparsers(dest="command", required=True)
    train = commands.add_parser(
        "train",
        help="train a model: tfc --config=fewrel",
        epilog="--config.KEY=VALUE overrides a field, as in --config.train.steps=500.",
        allow_abbrev=False,
    )
    train.add_argument(
        "--config",
        required=True,
        help="a file, or demo, fewrel or fewrel2; add :VARIANT for a variant",
    )
    train.add_argument("--workdir", type=_path, help="the run's folder (default: under runs/)")
    evaluate = commands.add_parser(
        "eval", help="score a trained model on episodes", allow_abbrev=False
    )
    source = evaluate.add_mutually_exclusive_group(required=True)
    source.add_argument("--workdir", type=_path, help="a run; its best checkpoint is scored")
    source.add_argument("--model", type=_path, help="a saved model, such as a run's model/ folder")
    evaluate.add_argument("--data", help="a FewRel-format file, or a split such as val_pubmed")

    if not arguments:
        arguments = ["--help"]
    elif arguments[0].startswith("--") and arguments[0] != "--help":
        arguments = ["train", *arguments]
    for key in {a.partition("=")[0] for a in arguments if a.startswith("--config.")}:
        train.add_argument(key, dest=key, default=argparse.SUPPRESS, help=argparse.SUPPRESS)
    options = parser.parse_args(arguments)
    if options.command == "eval" and options.model and not options.data:
        evaluate.error("--model needs --data")
    overrides = {
        k.removeprefix("--config."): v
        for k, v in vars(options).items()
        if k.startswith("--config.")
    }
    return options, overrides


def run(options: argparse.Namespace, overrides: dict[str, str]) -> None:
    # Imported late, so that --help and usage errors need not wait for JAX.
    import jax

    from tfc_jax.training.devices import connect_hosts

    connect_hosts()

    from tfc_jax import commands
    from tfc_jax.config import default_workdir, load_config
    from tfc_jax.reports.results import table
    from tfc_jax.workdir import Workdir

    if options.command == "train":
        config = load_config(options.config, overrides)
        results = commands.train(
            config, Workdir(options.workdir or default_workdir(options.config, overrides))
        )
    elif options.workdir:
        results = commands.evaluate_run(Workdir(options.workdir), options.data)
    else:
        results = commands.evaluate_model(options.model, options.data)
    if jax.process_index() == 0:
        print(table(results))


@contextlib.contextmanager
def command_line() -> Iterator[None]:
    """Logs to standard error, and ends a user's mistake with one message."""
    logging.basicConfig(format="%(message)s")
    logging.getLogger("tfc_jax").setLevel(logging.INFO)
    try:
        yield
    except (UserError, OSError) as error:
        sys.exit(f"tfc: {error}")
    except KeyboardInterrupt:
        sys.exit("tfc: interrupted")


def main(arguments: Sequence[str] | None = None) -> None:
    with command_line():
        run(*parse(sys.argv[1:] if arguments is None else arguments))


if __name__ == "__main__":
    main()
