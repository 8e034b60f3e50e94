"""Measuring and training on a site's own archive."""

from contextlib import closing
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from ..reports.summary import counted
from ..workers.progress import progress_bars
from .options import Config, Folder, Sources, opened
from .terminal import say, show_table

commands = typer.Typer()


class Preset(StrEnum):
    SMALL = "small"
    PAPER = "paper"


@commands.command()
def evaluate(
    sources: Sources,
    workspace: Folder,
    config: Config = None,
    encoder: Annotated[
        list[Path] | None,
        typer.Option(exists=True, dir_okay=False, help="Also score an encoder that `train` wrote."),
    ] = None,
    known_pairs: Annotated[
        Path | None,
        typer.Option(
            help="A CSV of one person's records: dataset_a, subject_a, dataset_b, subject_b."
        ),
    ] = None,
) -> None:
    """Audit your scans, and measure how well heads match. Each record counts as one person."""
    from dejascan.adapters.formats.audit_paths import check_audit_paths
    from dejascan.adapters.formats.patterns import Patterns

    from .. import audit
    from ..config import method
    from ..learning import evaluate, evaluation_report
    from ..pipeline import Pipeline

    check_audit_paths(sources)
    known = evaluate.read_known_pairs(known_pairs) if known_pairs else []
    here = opened(workspace, config, create=True)
    scored = list(dict.fromkeys(filter(None, [here.settings.check.encoder, *(encoder or ())])))
    for path in scored:
        method.encoder_gate(path)
    with progress_bars() as progress, closing(Pipeline(here, progress)) as pipeline:
        audit.queue_paths(here, pipeline, sources, Patterns(), progress)
        pipeline.run_once()
        found = evaluate.evaluate(here, pipeline.compute.workers, scored, known, progress)
    for table in evaluation_report.tables(found).values():
        show_table(*table)
    say(f"Tables and plots: {evaluation_report.write_evaluation(here, found)}")


@commands.command()
def train(
    sources: Sources,
    workspace: Folder,
    config: Config = None,
    out: Annotated[Path, typer.Option(help="Where to write the weights.")] = Path("encoder.npz"),
    preset: Annotated[
        Preset, typer.Option(help="`small` suits two cores; `paper` needs a GPU.")
    ] = Preset.SMALL,
    epochs: Annotated[
        int | None,
        typer.Option(min=1, help="Train for this many epochs, and not for the preset's."),
    ] = None,
    seed: Annotated[
        int, typer.Option(min=0, help="Another number gives another random split.")
    ] = 0,
) -> None:
    """Audit your scans, and train a neural network to tell their T1 heads apart.

    The network is the one published with HAPPEN. If a run is interrupted, the next one resumes it.
    """
    from dejascan.adapters.formats.audit_paths import check_audit_paths
    from dejascan.adapters.formats.patterns import Patterns

    from .. import audit
    from ..learning import train

    check_audit_paths(sources)
    here = opened(workspace, config, create=True)
    with progress_bars() as progress:
        audit.audit(here, sources, Patterns(), progress)
        trained = train.train(here, out, preset, epochs, seed, progress)
    say(f"People: {counted(trained.people)}")
    for name, result in trained.results.items():
        scored = result and f"mAP {result.mean_average_precision:.4f} over {result.queries} scans"
        say(f"{name.capitalize()}: {scored or 'nobody has two scans, so nothing was measured'}")
    say(f"Wrote {out}. Compare it with the default by `dejascan evaluate --encoder {out}`.")
