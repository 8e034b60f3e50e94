"""An evaluation as tables, for the terminal, CSV files and a page with plots."""

import shutil
from pathlib import Path

import numpy as np

from dejascan.adapters.files import durable
from dejascan.adapters.formats.csv_files import write_table

from ..review.rendering import STATIC, render
from ..workspace import Workspace
from .evaluate import Evaluation

BINS = 60

Table = tuple[str, list[str], list[list[object]]]  # what it shows, its columns, its rows


def tables(found: Evaluation) -> dict[str, Table]:
    made: dict[str, Table] = {
        "methods": (
            f"Retrieval among {found.scans:,} heads of {found.records:,} records",
            ["method", "mAP", "average_precision", "roc_auc", "first_right", "queries"],
            [
                [
                    name,
                    *(
                        round(v, 4)
                        for v in (r.mean_average_precision, r.average_precision, r.roc_auc)
                    ),
                    r.first_right,
                    r.queries,
                ]
                for name, r in found.methods.items()
            ],
        ),
        "thresholds": (
            "check.least_score: one person's pairs that it keeps, and cases to review here",
            ["least_score", "pairs_kept", "of", "cases"],
            [[least, kept, found.verified, cases] for least, kept, cases in found.thresholds],
        ),
    }
    if found.false_cases:
        made["false_cases"] = (
            f"False cases, extrapolated from {found.sampled_strangers} pairs, with 95% intervals",
            ["scans", "tail", "estimate", "low", "high"],
            [
                [size, tail, *(float(f"{v:.2g}") for v in values)]
                for (tail, size), values in found.false_cases.items()
            ],
        )
    if found.known_pairs:
        hits, count, low, high = found.known_pairs
        made["known_pairs"] = (
            "Sensitivity on the known pairs, with a 95% Wilson interval",
            ["found", "of", "sensitivity", "low", "high"],
            [[hits, count, *(round(v, 3) for v in (hits / count, low, high))]],
        )
    return made


def write_evaluation(workspace: Workspace, found: Evaluation) -> Path:
    folder = workspace.folder / "evaluation"
    shutil.rmtree(folder, ignore_errors=True)
    for name, (_, columns, rows) in tables(found).items():
        write_table(folder / f"{name}.csv", columns, rows)
    plots = {
        name: [np.histogram(side.clip(-0.2, 1), BINS, (-0.2, 1))[0].tolist() for side in sides]
        for name, sides in found.scores.items()
    }
    style = (STATIC / "style.css").read_text("utf-8")
    with durable(folder / "index.html") as file:
        file.write(
            render("evaluation.html", tables=tables(found), plots=plots, style=style).encode()
        )
    return folder
