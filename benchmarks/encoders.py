"""The default, a HAPPEN-style encoder trained here, PCA and keypoints, on the test people."""

from pathlib import Path

import numpy as np

from dejascan.adapters.formats.volume_files import read_volume

from .alterations import rescan
from .common import DEJASCAN, print_table, read_rows, real_volumes, run, save, seconds


def main(scratch: Path) -> None:
    def manifest(name: str, rows: list[dict[str, str]]) -> Path:
        lines = [f"{row['path']},bench,{row['person']}\n" for row in rows]
        (scratch / f"{name}.csv").write_text("".join(["path,dataset,subject\n", *lines]))
        return scratch / f"{name}.csv"

    train, test = (
        [r for r in real_volumes(s) if r["use"] in ("t1", "rescan")] for s in ("train", "test")
    )
    encoder = scratch / "encoder.npz"
    training = seconds(
        lambda: run(
            *DEJASCAN, "train", manifest("train", train), "-w", scratch / "train", "--out", encoder
        )
    )
    print(f"`dejascan train` on {len(train)} scans, with its audit: {training:.0f} s\n")

    rng, first = np.random.default_rng(0), [row for row in test if row["use"] == "t1"]
    again = [
        row | {"path": str(save(rescan(read_volume(Path(row["path"])), rng), scratch / f"{n}.nii"))}
        for n, row in enumerate(first)
    ]
    sets = {
        "Simulated T1 rescans": first + again,
        "Real T1 rescans": [row for row in test if row["contrast"] == "T1w"],
        "Real, all contrasts": test,
    }
    rows = []
    for number, (name, scans) in enumerate(sets.items()):
        out = scratch / f"workspace{number}"
        run(*DEJASCAN, "evaluate", manifest(str(number), scans), "-w", out, "--encoder", encoder)
        for r in read_rows(out / "evaluation" / "methods.csv"):
            figures = (
                r["mAP"],
                r["average_precision"],
                r["roc_auc"],
                f"{r['first_right']}/{r['queries']}",
            )
            rows.append(
                [
                    f"{name} ({len(scans)} scans)",
                    r["method"].replace(str(encoder), "HAPPEN-style"),
                    *figures,
                ]
            )
    print_table(("Set", "Method", "mAP", "AP, all pairs", "ROC-AUC", "Best match right"), rows)
    false_cases = read_rows(out / "evaluation" / "false_cases.csv")
    print_table(list(false_cases[0]), (list(row.values()) for row in false_cases))
