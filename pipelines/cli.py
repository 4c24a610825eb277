"""The command line. It imports lazily, so that --help is instant."""

__lazy_modules__ = [
    "embryoflow.pipelines",
    "embryoflow.pipelines.commands.embed",
    "embryoflow.pipelines.commands.export",
    "embryoflow.pipelines.engine.console",
    "embryoflow.pipelines.engine.runs",
    "embryoflow.pipelines.runners",
    "embryoflow.pipelines.runners.images",
    "embryoflow.pipelines.runners.kubeflow.ui_outputs",
    "embryoflow.pipelines.runners.runner",
    "embryoflow.shared.settings",
    "rich",
    "rich.console",
    "rich.filesize",
    "rich.table",
    "rich.text",
]

import json
import shlex
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

import typer
from rich import box
from rich.console import Console
from rich.filesize import decimal
from rich.table import Column, Table
from rich.text import Text

from embryoflow.pipelines import api
from embryoflow.pipelines.commands.embed import write_vectors
from embryoflow.pipelines.commands.export import ERRORS_PAGE
from embryoflow.pipelines.engine.console import progress_shown, step_line
from embryoflow.pipelines.engine.runs import Run
from embryoflow.pipelines.runners import watchdog, worker
from embryoflow.pipelines.runners.images import code_version
from embryoflow.pipelines.runners.kubeflow.ui_outputs import write_outputs
from embryoflow.pipelines.runners.runner import SiteSettings
from embryoflow.shared.errors import Damaged, EmbryoflowError, StepFailed
from embryoflow.shared.settings import Cropping

app = typer.Typer(
    help="From embryo images and a spreadsheet to trained, honestly evaluated models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Recipe = Annotated[Path, typer.Argument(help="A recipe in TOML: what to learn.")]
RunName = Annotated[str, typer.Argument(metavar="RUN", help="A run's name, or `last`.")]
SiteFile = Annotated[Path | None, typer.Option(help="A site in TOML: where to run. Without one, here.")]
Overrides = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Overrides a recipe key.")]
Folder = Annotated[Path, typer.Option("--output", "-o", help="The folder for the results.")]
MaybeFolder = Annotated[Path | None, typer.Option("--output", "-o", help="Also export the results to this folder.")]
INTERRUPTED = 130  # the status that typer gives Ctrl-C
Title = Annotated[str | None, typer.Option(metavar="TITLE", help="The sheet's column for this, or `none`.")]
EmbryoColumns = Annotated[
    list[str] | None, typer.Option(metavar="TITLE", help="The column that names the embryo; repeat it for several.")
]
Worksheet = Annotated[str | None, typer.Option(help="Of a workbook that has several.")]


def _print_table(columns: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> None:
    headings = (Column(Text(str(name)), overflow="fold") for name in columns)
    table = Table(*headings, title=title, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    if table.rows:
        Console(width=None if sys.stdout.isatty() else 160).print(table)


def _print_statuses(counts: Iterable[tuple[object, int]]) -> None:
    print(", ".join(f"{count:,} {status}" for status, count in counts))


def _exported(report: Path) -> str:
    """Says where an export's report is, and its page of errors if it has one."""
    report = report.resolve()
    if (errors := report.with_name(ERRORS_PAGE)).exists():
        return f"{report}\nLabels to check: {errors} (it names embryos: do not share it)"
    return str(report)


def _conclude(run: Run, output: Path | None) -> None:
    if not (evaluated := run.manifest("evaluate")):
        print(f"Run {run.id} has no report: it did not go as far as evaluate.")
        return
    headline = json.loads(run.artifact(("evaluate",), "headline").read())
    _print_table(headline["columns"], headline["data"], "Synthetic embryos" if run.is_synthetic else None)
    report = _exported(api.export(run, output)) if output else run.store.locate(f"{evaluated.folder}/report.html")
    print(f"Run {run.id}. Report: {report}")


@app.command()
def demo(output: Folder = Path("embryoflow-demo"), site: SiteFile = None) -> None:
    """Draw a toy clinic and run every component on it."""
    _conclude(api.demo(site), output)


@app.command()
def init(
    context: typer.Context,
    images: Annotated[Path, typer.Argument(help="The folder of images.")],
    sheet: Annotated[Path | None, typer.Option(help="The spreadsheet: CSV or Excel.")] = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The recipe to write.")] = Path("study.toml"),
    encoding: str = "utf-8-sig",
    layout: Annotated[str | None, typer.Option(help="How the files are named, such as stills or video.")] = None,
    pattern: Annotated[str | None, typer.Option(help="The same as a pattern, such as {patient}/{embryo}.")] = None,
    worksheet: Worksheet = None,
    embryo: EmbryoColumns = None,
    patient: Title = None,
    donor: Title = None,
    cycle: Title = None,
    age: Title = None,
) -> None:
    """Look at your files, and write a short recipe to start from."""
    api.init(**context.params)
    print(f"Wrote {output}. Read it over, then: embryoflow check {shlex.quote(str(output))}")


@app.command()
def check(recipe: Recipe, site: SiteFile = None, overrides: Overrides = None) -> None:
    """Say what was found, what is wrong, and which steps would run."""
    findings = api.check(recipe, site, overrides or ())
    for title, table in findings.tables.items():
        _print_table(list(table), table.to_numpy().tolist(), title)
    print(*findings.evidence, sep="\n", end="\n\n" if findings.evidence else "")
    findings.problems.raise_any()
    for name, cached in findings.steps.items():
        print(f"{'cached' if cached else 'to run':8}{name}")
    print("No problem found." if findings.tables else "The toy is drawn when the recipe runs.")


@app.command()
def run(
    recipe: Recipe,
    site: SiteFile = None,
    overrides: Overrides = None,
    until: Annotated[str | None, typer.Option(metavar="STEP", help="Stop after this step.")] = None,
    output: MaybeFolder = None,
) -> None:
    """Run a recipe where the site says, and wait. Finished steps are skipped."""
    _conclude(api.run(recipe, site, overrides or (), until), output)


@app.command()
def submit(
    recipe: Recipe,
    site: Annotated[Path, typer.Option(help="A site in TOML, with a kubeflow table.")],
    overrides: Overrides = None,
    name: Annotated[str | None, typer.Option(help="The run's name in Kubeflow's UI.")] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Follow the run to its end.")] = False,
) -> None:
    """Hand a recipe to a Kubeflow cluster. Finished steps are left out."""
    submitted = api.submit(recipe, site, overrides or (), name, wait)
    if not submitted.pending():
        _conclude(submitted, None)


@app.command()
def compile(
    recipe: Recipe,
    output: Annotated[Path, typer.Option("--output", "-o", help="The YAML file to write.")],
    site: SiteFile = None,
    overrides: Overrides = None,
) -> None:
    """Write a recipe as a Kubeflow pipeline of container components."""
    api.compile(recipe, output, site, overrides or ())
    print(f"Wrote {output}")


@app.command()
def rerun(
    run: RunName,
    step: Annotated[str, typer.Argument(help="A step, or the start of several steps' names.")],
    site: SiteFile = None,
    overrides: Overrides = None,
    downstream: Annotated[bool, typer.Option("--downstream", help="Also the steps that read from it.")] = False,
    output: MaybeFolder = None,
) -> None:
    """Do one step again, from its recorded inputs, in a child run."""
    _conclude(api.rerun(run, step, site, overrides or (), downstream), output)


def _steps_finished(run: Run) -> str:
    try:
        return f"{len(run.plan.nodes) - len(run.unfinished())} of {len(run.plan.nodes)}"
    except Damaged as error:
        return str(error)


@app.command()
def runs(site: SiteFile = None) -> None:
    """List the runs in the store."""
    rows = [(run.id, run.title, _steps_finished(run), run.plan.parent or "") for run in api.runs(site)]
    _print_table(["Run", "Recipe", "Steps finished", "Rerun of"], rows)
    if not rows:
        print("There are no runs.")


@app.command()
def show(run: RunName, site: SiteFile = None) -> None:
    """Show a run's steps and results."""
    found = api.show(run, site)
    found.finished()  # reads the manifests side by side
    for step, status in found.statuses().items():
        Console().print(step_line(found, step), soft_wrap=True)
        if status and status.error:
            print(status.error)
    if submission := found.submission():
        print(f"On Kubeflow: {submission.url}")
    _conclude(found, None)


@app.command()
def export(run: RunName, output: Folder, site: SiteFile = None) -> None:
    """Write a run's report, tables and models to a folder."""
    print(f"Report: {_exported(api.export(run, output, site))}")


@app.command()
def prune(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="The runs to forget.")],
    site: SiteFile = None,
    killed: Annotated[bool, typer.Option("--killed", help="They are not running, though no end is on record.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
) -> None:
    """Forget runs, and free what no other run uses."""
    if not yes:
        runs, size, _ = api.prune(runs, site, killed, dry_run=True)
        typer.confirm(f"Forget {', '.join(runs)} and delete {decimal(size)} for good?", abort=True)
    done = api.prune(runs, site, killed)
    print(f"Freed {decimal(done.bytes)}.")
    if done.spared_for:
        print(f"Kept all that these may yet use, since they have not ended: {', '.join(done.spared_for)}")


@app.command()
def crop(
    images: Annotated[Path, typer.Argument(help="Any folder tree of images.")],
    output: Folder,
    size: Annotated[int, typer.Option(min=16, max=1024, help="The side of a crop, in pixels.")] = 224,
    pattern: Annotated[str | None, typer.Option(help="Names the z-stacks, such as {embryo}/{frame}_{focal}.")] = None,
    segmenter: Annotated[Path | None, typer.Option(help="An exported segmenter's folder.")] = None,
) -> None:
    """Crop the embryo out of every image in a folder."""
    statuses = api.crop(images, output, Cropping(size=size), pattern, segmenter)
    _print_statuses(statuses.most_common())
    print(f"Boxes: {output / 'crops.csv'}. Look at random.jpg and least_certain.jpg beside it.")


@app.command()
def embed(
    model: Annotated[str, typer.Argument(help="An exported model's or encoder's folder, a backbone's name, or auto.")],
    images: Annotated[Path, typer.Argument(help="Any folder tree of images.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The Parquet file to write.")],
    pattern: Annotated[str | None, typer.Option(help="How paths name them, such as {embryo}/{frame}_{focal}.")] = None,
) -> None:
    """Crop every image in a folder, and write a vector for each."""
    _print_statuses(write_vectors(model, images, output, pattern).most_common())
    print(f"Vectors: {output}")


@app.command()
def score(
    context: typer.Context,
    model: Annotated[Path, typer.Argument(help="An exported model's folder: models/TASK/MODEL.")],
    images: Annotated[Path, typer.Argument(help="A folder of new embryos' images.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The CSV file to write.")],
    sheet: Annotated[Path | None, typer.Option(help="Their cycles, and any covariates that the model takes.")] = None,
    pattern: Annotated[
        str | None, typer.Option(help="Where the names differ from those the model was trained on.")
    ] = None,
    start_hours: float | None = None,
    interval_minutes: float | None = None,
    first_frame: Annotated[int | None, typer.Option(help="The number of the frame at the start hour.")] = None,
    hours_table: Annotated[Path | None, typer.Option(help="A sheet of embryo, frame and hours.")] = None,
    source: Annotated[str | None, typer.Option(help="The study's source that these files are like.")] = None,
    worksheet: Worksheet = None,
    encoding: str | None = None,
    embryo: EmbryoColumns = None,
    patient: Title = None,
    cycle: Title = None,
    age: Title = None,
) -> None:
    """Score new embryos with an exported model, and rank them within each cycle."""
    scores = api.score(**context.params)
    _print_statuses(scores["status"].value_counts().items())
    print(*scores.attrs["notes"], f"Scores: {output}", sep="\n")


@app.command()
def compare(
    predictions: Annotated[
        list[Path],
        typer.Argument(
            help="Result folders, or CSV or Parquet files of task, model, fold, patient, embryo, target, prediction."
        ),
    ],
    output: Folder,
    kind: Annotated[str | None, typer.Option(help="Such as binary or regression; by default inferred.")] = None,
    resamples: Annotated[int, typer.Option(min=100, max=100_000)] = 2000,
    encoding: str = "utf-8-sig",
) -> None:
    """Set runs side by side, or evaluate anyone's predictions."""
    headline = api.compare(predictions, output, kind, resamples, encoding)
    _print_table(list(headline), headline.to_numpy().tolist())
    print(f"Report: {(output / 'report.html').resolve()}")


@app.command()
def version() -> None:
    """Print the version of this code, with which its container images are tagged."""
    print(code_version())


@app.command()
def step(
    names: list[str],
    run_id: Annotated[str, typer.Option()],  # torchrun would take --run for its own --run-path
    store: Annotated[str, typer.Option()],
    endpoint: str | None = None,
    s3: Annotated[str, typer.Option(help="The site's s3 table, as JSON.")] = "{}",
    order: Annotated[str | None, typer.Option(help="The recipe, for a compiled pipeline's first step.")] = None,
    trainjob: Annotated[str | None, typer.Option(help="The job in which to run it on several nodes.")] = None,
    node_of: Annotated[tuple[str, str] | None, typer.Option(help="The namespace and job that this runs in.")] = None,
    kfp_outputs: Annotated[tuple[Path, str] | None, typer.Option(help="Where Kubeflow wants the results.")] = None,
) -> None:
    """Run steps of a run: what a container does."""
    watchdog.attach()
    run = worker.open_run(run_id, SiteSettings(store=store, endpoint=endpoint, s3=json.loads(s3)).located_store, order)
    if node_of:
        raise typer.Exit(worker.run_node(run, names[0], *node_of))
    if len(names) > 1:
        worker.run_each(run, names)
        return
    with progress_shown():
        worker.run_step(run, names[0], trainjob)
    if kfp_outputs:
        write_outputs(run, *kfp_outputs)


def main() -> None:
    resume = f"Finished steps are kept. To go on: embryoflow {shlex.join(sys.argv[1:])}"
    try:
        app(prog_name="embryoflow")
    except (EmbryoflowError, OSError) as error:
        print(error, file=sys.stderr)
        sys.exit(resume if isinstance(error, StepFailed) else 1)
    except SystemExit as status:
        if status.code == INTERRUPTED and sys.argv[1] in ("demo", "run", "rerun"):
            print(f"Interrupted. {resume}", file=sys.stderr)
        raise
