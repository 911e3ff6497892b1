"""The command line: `tfc`, or `python -m tfc_jax.main`."""

import argparse
import contextlib
import logging
import os
import signal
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
        description="Relation classification with few labels. With no command, it trains.",
        allow_abbrev=False,
        suggest_on_error=True,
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
        help="a file, or a name such as demo, fewrel or crossre; add :VARIANT for a variant",
    )
    train.add_argument("--workdir", type=_path, help="the run's folder (default: under runs/)")
    evaluate = commands.add_parser(
        "eval",
        help="score a model on labelled data, or find how good your examples are",
        allow_abbrev=False,
    )
    evaluate.add_argument("--workdir", type=_path, help="a run; its best checkpoint is scored")
    evaluate.add_argument("--data", help="a labelled file, or a split such as val_pubmed")
    predict = commands.add_parser(
        "predict", help="label the sentences of a file", allow_abbrev=False
    )
    predict.add_argument("input", type=_path, help="a file, or - for standard input")
    for command in (evaluate, predict):
        command.add_argument("--examples", type=_path, help="labelled sentences of your relations")
        command.add_argument("--descriptions", type=_path, help="labels with their descriptions")
        command.add_argument("--model", help="base (the default), small, or a folder")
    predict.add_argument(
        "--output", type=_path, help="a .csv, .tsv, .json or .jsonl file (default: standard output)"
    )
    predict.add_argument(
        "--no-abstain", dest="abstain", action="store_false", help="always name a relation"
    )
    predict.add_argument(
        "--threshold", type=float, help="name a relation only when it is this likely"
    )
    predict.add_argument(
        "--nearest", type=int, default=0, metavar="N", help="add the N most similar examples"
    )
    predict.add_argument(
        "--precision", default="auto", help="float32, bfloat16 or int8 (default: auto)"
    )
    plot = commands.add_parser("plot", help="draw the figures of runs", allow_abbrev=False)
    plot.add_argument(
        "--workdir", type=_path, action="append", required=True, help="a run; repeat it to compare"
    )
    plot.add_argument("--output", type=_path, help="a folder (default: the first run's plots/)")
    submit = commands.add_parser(
        "submit", help="answer the FewRel leaderboard's files", allow_abbrev=False
    )
    submit.add_argument("inputs", nargs="+", type=_path, help="the leaderboard's input files")
    source = submit.add_mutually_exclusive_group(required=True)
    source.add_argument("--workdir", type=_path, help="a finished run")
    source.add_argument("--model", help="base, small, or a folder")
    submit.add_argument("--descriptions", type=_path, help="such as FewRel's pid2name.json")
    submit.add_argument("--output", type=_path, help="default: submission.zip, in the workdir")
    for command in (evaluate, predict, submit):
        command.add_argument(
            "--context",
            type=int,
            default=0,
            metavar="N",
            help="for speed, read only N tokens beside each entity (default: 0, for all)",
        )

    if not arguments:
        arguments = ["--help"]
    elif arguments[0].startswith("--") and arguments[0] != "--help":
        arguments = ["train", *arguments]
    for key in {a.partition("=")[0] for a in arguments if a.startswith("--config.")}:
        train.add_argument(key, dest=key, default=argparse.SUPPRESS, help=argparse.SUPPRESS)
    options = parser.parse_args(arguments)
    if options.command == "eval":
        if options.workdir and (options.model or options.examples):
            evaluate.error("--workdir is for episodes; with --examples, pass the run as --model")
        if not (options.workdir or options.data or options.examples):
            evaluate.error("give --data, --examples or --workdir")
    if options.command in ("eval", "predict"):
        options.model = options.model or "base"
    overrides = {
        k.removeprefix("--config."): v
        for k, v in vars(options).items()
        if k.startswith("--config.")
    }
    return options, overrides


def run(options: argparse.Namespace, overrides: dict[str, str]) -> None:
    # Each command imports only what it needs, so that it starts quickly.
    from tfc_jax import compilation, devices

    devices.connect_hosts()
    devices.keep_freed_memory()
    compilation.cache_on_disk()
    if options.command == "predict":
        from tfc_jax.commands.predict import predict

        predict(**{name: value for name, value in vars(options).items() if name != "command"})
        return
    commands = {"eval": _evaluate, "plot": _plot, "submit": _submit}
    is_training = options.command == "train"
    report = _train(options, overrides) if is_training else commands[options.command](options)
    if devices.is_lead():
        encoding = sys.stdout.encoding or "utf-8"
        print(report.encode(encoding, "backslashreplace").decode(encoding))


def _train(options: argparse.Namespace, overrides: dict[str, str]) -> str:
    from tfc_jax.commands.train import train
    from tfc_jax.config import default_workdir, load_config
    from tfc_jax.reports.results import table
    from tfc_jax.workdir import Workdir

    config = load_config(options.config, overrides)
    return table(
        train(config, Workdir(options.workdir or default_workdir(options.config, overrides)))
    )


def _evaluate(options: argparse.Namespace) -> str:
    if options.examples:
        from tfc_jax.commands.assess import assess

        return assess(
            options.model, options.examples, options.descriptions, options.data, options.context
        )

    from tfc_jax.commands.evaluate import evaluate_model, evaluate_run
    from tfc_jax.reports.results import table
    from tfc_jax.workdir import Workdir

    arguments = options.data, options.descriptions, options.context
    if options.workdir:
        return table(evaluate_run(Workdir(options.workdir), *arguments))
    return table(evaluate_model(options.model, *arguments))


def _plot(options: argparse.Namespace) -> str:
    from tfc_jax.commands.plot import plot

    return "\n".join(map(str, plot(options.workdir, options.output)))


def _submit(options: argparse.Namespace) -> str:
    from tfc_jax.commands.submit import submit

    output = options.output or Path(options.workdir or "", "submission.zip")
    if not options.output and output.exists():
        raise UserError(f"{output} exists; to replace it or write another, give --output")
    model = options.model or options.workdir
    submit(model, options.inputs, options.descriptions, output, options.context)
    return str(output)


@contextlib.contextmanager
def command_line() -> Iterator[None]:
    """Logs to standard error, and ends a user's mistake with one message."""
    logging.basicConfig(format="%(message)s")
    logging.getLogger("tfc_jax").setLevel(logging.INFO)
    logging.getLogger("absl").setLevel(logging.CRITICAL)  # Orbax logs each error that it raises.
    try:
        yield
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (UserError, OSError) as error:
        sys.exit(f"tfc: {error}")
    except KeyboardInterrupt:
        sys.exit("tfc: interrupted")


def _ignore_late_writes() -> None:
    """When a checkpoint fails, each of Orbax's pending writes would print a traceback."""
    show = sys.unraisablehook
    sys.unraisablehook = lambda e: None if str(e.exc_value) == "Event loop is closed" else show(e)


def main(arguments: Sequence[str] | None = None) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cleans up, too
    _ignore_late_writes()
    with command_line():
        run(*parse(sys.argv[1:] if arguments is None else arguments))


if __name__ == "__main__":
    main()
