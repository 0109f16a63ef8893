"""The `spillover` command. Heavy imports wait until the arguments are known to be sound."""

import gc
import io
import shlex
import sys
import traceback
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, NoReturn

import typer

from spillover import __version__
from spillover.cli import options as opt
from spillover.cli.repeats import SingleValues
from spillover.cli.table import table
from spillover.cli.verify import verify
from spillover.support.errors import InputError, ModelError, printable
from spillover.support.process.collector import quick_imports

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

command = partial(app.command, cls=SingleValues)

BAD_INPUT, MODEL_FAILED, CRASHED, INTERRUPTED = 2, 3, 70, 130
GATE_STATUSES: dict[str | None, int] = {"pass": 0, "fail": 1, "inconclusive": 4}
_RESUME = "Finished work is kept: run the same command to go on."


def _print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _spillover(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Measure how well adversarial examples carry over from one image classifier to others."""


@command()
def demo(out: opt.Out = Path("runs/demo")) -> None:
    """Fool three small models that the attack never saw, on bundled digits, with no download."""
    with quick_imports():
        from spillover.cli.demo import demo_study

    typed = shlex.join(["spillover", "demo", "--out", str(out)])
    _run_and_print(lambda api: api.run(demo_study(), out, command=typed), out)


@command()
def run(
    out: opt.Out,
    study: opt.StudyFile = None,
    data: opt.Data = None,
    train: opt.Train = None,
    surrogates: opt.Surrogates = None,
    targets: opt.Targets = None,
    attacks: opt.Attacks = None,
    eps: opt.Eps = None,
    patch: opt.Patch = None,
    universal: opt.Universal = None,
    hold_out: opt.HoldOut = None,
    defences: opt.Defences = None,
    measures: opt.Measures = None,
    controls: opt.Controls = None,
    seeds: opt.Seeds = None,
    size: opt.Size = None,
    limit: opt.Limit = None,
    norm: opt.Norm = None,
    targeted: opt.Targeted = None,
    passes: opt.Passes = None,
    drop: opt.Drop = None,
    swap: opt.Swap = None,
    one_per_class: opt.OnePerClass = None,
    select: opt.Select = None,
    sweeps: opt.Sweeps = None,
    protocol: opt.Protocol = None,
    label_base: opt.LabelBase = None,
    allow_chance: opt.AllowChance = None,
    trust_pickle: opt.TrustPickle = None,
    precision: opt.Precision = None,
    device: opt.Device = None,
    chunk: opt.Chunk = None,
    shard: opt.Shard = None,
    workers: opt.Workers = None,
    scheduler: opt.Scheduler = None,
) -> None:
    """Craft on the surrogates, score on the targets, and print the transfer table.

    Options override the study file. Running a command again does only what is missing.
    """
    given = {name: value for name, value in locals().items() if value is not None}
    del given["out"]
    with quick_imports():
        from spillover.study.settings.files import load_studies, parse_swaps

        given["swap"] = parse_swaps(swap or [])
        studies = load_studies(given.pop("study", None), **given)
    typed = _as_typed() if study else None
    _run_and_print(lambda api: api.run_each(studies, out, command=typed), out)


@command()
def audit(
    target: Annotated[str, typer.Option(metavar="M", help="The classifier to audit.")],
    data: Annotated[str, typer.Option(metavar="PATH", help="Images that it has not seen.")],
    out: opt.Out,
    train: opt.Train = None,
    fail_above: Annotated[
        float | None,
        typer.Option(metavar="RATE", help="Exit with 1 above this exposure, or 4 if in doubt."),
    ] = None,
    baseline: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Exit with 1 if measurably worse than this earlier audit."
        ),
    ] = None,
    eps: Annotated[opt.Names, typer.Option(metavar="E", help="A budget, such as 8/255.")] = None,
    patch: opt.Patch = None,
    universal: opt.Universal = None,
    defences: opt.Defences = None,
    surrogates: opt.Surrogates = None,
    queries: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="The query attack's budget an image.")
    ] = None,
    seeds: opt.Seeds = None,
    size: opt.Size = None,
    limit: opt.Limit = None,
    label_base: opt.LabelBase = None,
    allow_chance: opt.AllowChance = None,
    trust_pickle: opt.TrustPickle = None,
    precision: opt.Precision = None,
    device: opt.Device = None,
    workers: opt.Workers = None,
) -> None:
    """Measure how exposed your classifier is, and what each mitigation gains."""
    given = {name: value for name, value in locals().items() if value is not None}
    from spillover.auditing.settings import checked_audit

    planned_later = "out", "surrogates", "queries", "baseline", "universal"
    checked_audit(**{name: value for name, value in given.items() if name not in planned_later})
    _run_and_print(lambda api: api.audit(**given, command=_as_typed()), out)


command()(verify)
command()(table)


def _as_typed() -> str:
    return shlex.join(["spillover", *sys.argv[1:]])


def _run_and_print(work: Callable[[Any], Any], out: Path) -> NoReturn:
    """`work` is handed the `api` module. A gate decides the status, even after a failure."""
    with quick_imports():
        from rich.console import Console

        from spillover import api
        from spillover.report.formats.terminal import print_results

    # For good, so that the last collection, at exit, skips the libraries' objects too.
    gc.freeze()
    failure = None
    try:
        results = work(api)
    except api.RunFailed as error:
        results, failure = error.results, error
    except KeyboardInterrupt:
        _stop(f"Interrupted. {_RESUME}", INTERRUPTED)
    print_results(results, Console())
    print(f"\nReport: {printable(str(out / 'report.html'))}")
    gate = results.verdict.gate if results.manifest.attached("audit") else None
    if failure:
        _print_traces(*failure.traces)
        _stop(f"Error: {failure}", GATE_STATUSES.get(gate) or MODEL_FAILED)
    sys.exit(GATE_STATUSES.get(gate, 0))


@command()
def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run folder.")],
    format: Annotated[
        Literal["html", "markdown", "latex", "csv", "junit"] | None,
        typer.Option(case_sensitive=False, help="By default, all of them."),
    ] = None,
) -> None:
    """Save tables and figures into a run folder, and print the text formats."""
    with quick_imports():
        from spillover.analysis.results import Results
        from spillover.report.export import export

    exported = export(Results.open(folder), format)
    if exported.text:
        print(exported.text.rstrip("\n"))
    for file in exported.files:
        print(f"Saved {file}", file=sys.stderr)


@command()
def train(
    model: Annotated[str, typer.Argument(help="A network's name, or a hog-* target.")],
    data: Annotated[str, typer.Option(metavar="PATH", help="The training images.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for the model.")],
    size: opt.Size = None,
    label_base: opt.LabelBase = None,
    precision: opt.Precision = None,
    device: opt.Device = None,
) -> None:
    """Train or fine-tune a model. Its folder can then be named as a surrogate or a target."""
    from spillover.study.training import train_model
    from spillover.support.progress import Progress

    folder = train_model(
        model,
        data,
        out,
        Progress(),
        size=size,
        label_base=label_base,
        device=device,
        precision=precision or "auto",
    )
    print(f"{model} was {folder.card().training}, and saved in {out}.")


@command("list")
def list_names(
    kind: Annotated[Literal["attacks", "defences", "presets"] | None, typer.Argument()] = None,
) -> None:
    """List the attacks, defences and presets."""
    from spillover.cli.listing import print_listing

    print_listing([kind] if kind else ["attacks", "defences", "presets"])


def _print_traces(*traces: str) -> None:
    for line in "".join(traces).splitlines():
        print(printable(line), file=sys.stderr)


def _stop(message: str, status: int) -> NoReturn:
    print(printable(message), file=sys.stderr)
    sys.exit(status)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Spillover's own limit is lower, and its error says more.
    warnings.filterwarnings("ignore", "Image size .* exceeds limit")
    warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")  # Sloppy EXIF tags.
    try:
        app(prog_name="spillover")
    except (InputError, ModelError) as error:
        from spillover.support.user_code.faults import own_traceback

        _print_traces(own_traceback(error))
        _stop(f"Error: {error}", BAD_INPUT if isinstance(error, InputError) else MODEL_FAILED)
    except OSError as error:
        _stop(f"Error: {error}. Check the path, and the free space there. {_RESUME}", BAD_INPUT)
    except Exception:
        # Python's own status for this is 1, which a gate would read as a verdict.
        traceback.print_exc()
        sys.exit(CRASHED)
