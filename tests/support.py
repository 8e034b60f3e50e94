"""What tests share besides fixtures."""

import csv
import hashlib
import io
import os
import pickle
import shutil
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from functools import cache
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage

from dejascan.adapters.db.schema import CaseRow
from dejascan.models.decision import decide as decide_on
from dejascan.models.evidence import People
from dejascan.models.features.extract import measure
from dejascan.models.head import template
from dejascan.models.head.encoder import Shape
from dejascan.models.imaging.loaded_scan import LoadedScan
from dejascan.models.imaging.preview import make_preview
from dejascan.models.thresholds import SHIPPED
from dejascan.models.training.encoder import Preset
from dejascan.models.types import Matcher
from dejascan.models.verify.cascade import shared_methods, verify
from dejascan.models.verify.different_people import tell_apart
from dejascan.models.volume import Volume
from dejascan.service.api import Archive
from dejascan.service.cases import decisions
from dejascan.service.intake.receive import Intake
from dejascan.service.pipeline import Pipeline
from dejascan.service.reports.tables import write_reports
from dejascan.service.workspace import Workspace
from demo.heads import synthetic_head
from demo.series import encoded

ROOT = Path(__file__).parents[1]
PASSWORD = "correct horse battery"

head = cache(synthetic_head)
_FINGERPRINTS = {}


def lacking(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(what)


def program(name, package):
    """Not from this environment, where pynetdicom's scripts have DCMTK's names."""
    folders = [f for f in os.environ["PATH"].split(":") if Path(f) != Path(sys.executable).parent]
    return shutil.which(name, path=":".join(folders)) or lacking(f"install {package} for {name}")


def run(*words, check=True, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


def dejascan(*words, **options):
    return run(sys.executable, "-m", "dejascan.service", *words, **options)


def table(workspace, name):
    with (workspace / "report" / f"{name}.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def flagged(workspace):
    """Each pair as its kind and two subjects."""
    pairs = table(workspace, "pairs")
    return sorted((p["kind"], *sorted((p["subject_a"], p["subject_b"]))) for p in pairs)


def blob(seed, shape=(28, 26, 12)):
    """A small scan with texture, which is quick to check."""
    rng = np.random.default_rng(seed)
    smooth = ndimage.gaussian_filter(rng.standard_normal(shape), 1.2)
    voxels = 500 + 120 * smooth / smooth.std() + rng.normal(0, 8, shape)
    return Volume(np.asfortranarray(voxels.round().clip(0), np.float32), np.array([2.0, 2, 3]))


def changed(volume, voxels):
    return Volume(np.asfortranarray(voxels, np.float32), volume.spacing)


def save(volume, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(volume.voxels, np.diag([*volume.spacing, 1])), path)
    return path


def manifest(folder, rows):
    """From (dataset, subject, volume) rows, which may end in a session."""
    lines = ["path,dataset,subject,session"]
    for number, (dataset, subject, volume, *session) in enumerate(rows):
        save(volume, folder / f"{number}.nii")
        lines.append(f"{number}.nii,{dataset},{subject},{''.join(session)}")
    (folder / "manifest.csv").write_text("\n".join(lines) + "\n")
    return folder / "manifest.csv"


def loaded(volume):
    preview = make_preview(volume)
    key = hashlib.sha256(pickle.dumps((preview, template.SHIPPED))).digest()
    if key not in _FINGERPRINTS:  # many tests start from the same few scans
        (_FINGERPRINTS[key],) = measure([preview], "cpu")
    return LoadedScan(_FINGERPRINTS[key], lambda: preview, volume.as_float, "cpu")


def kind_of(a, b, matchers=tuple(Matcher)):
    """Of the pair that two loaded scans make in two records, if any."""
    verdict = decide_on(verify(a, b, matchers), SHIPPED, same_record=False)
    return verdict and verdict.kind


def is_mixed(a, b):
    """Whether two loaded scans make a mixed record."""
    judged = (replace(tell_apart(a, b, m), people=People((1,), (2,))) for m in shared_methods(a, b))
    return any(decide_on(evidence, SHIPPED, same_record=True) for evidence in judged)


def texts(report):
    """An SR's lines, by their names."""
    items = [item for item in report.ContentSequence if "TextValue" in item]
    return {item.ConceptNameCodeSequence[0].CodeMeaning: item.TextValue for item in items}


def assert_valid_sr(path):
    verdict = run(program("dciodvfy", "dicom3tools"), path, check=False, errors="replace")
    assert "ComprehensiveSR" in verdict.stderr
    assert [line for line in verdict.stderr.splitlines() if line.startswith("Error")] == []
    assert "Duplicate and identity check" in run(program("dsrdump", "dcmtk"), path).stdout


@cache
def measured(person, visit=0):
    return loaded(head(person, visit))


BODY = blob(1, (44, 44, 30))


def by_name(workspace):
    return {row["scan"].rpartition("/")[2]: row for row in table(workspace, "scans")}


def case_of(out, *subjects):
    cases = {}
    for row in table(out, "cases"):
        cases.setdefault(int(row["case"]), set()).add(row["subject"])
    return next(number for number, members in cases.items() if members == set(subjects))


def decide(workspace, number, answer):
    with workspace.db() as db:
        case = db.get(CaseRow, number)
        decisions.decide(db, case, case.revision, answer, "reviewer", "")


TINY = Preset(Shape(2.0, 4, 1), 3, 4, 4e-3)


def configured(workspace, text=""):
    (workspace.folder / "dejascan.toml").write_text(f"[dicom]\nquiet_seconds = 0\n{text}")
    return Workspace(workspace.folder)


def receive(here, instances, calling="SCANNER"):
    for instance in instances:
        Intake(here.settings, here.spool, here.forgotten).receive(
            io.BytesIO(encoded(instance)), calling
        )


def turn(here):
    with closing(Pipeline(here)) as pipeline:
        pipeline.run_once()
    write_reports(here)
    return table(here.folder, "scans")


def rescan(volume, visit):
    """The same smooth anatomy under new noise."""
    noise = np.random.default_rng(visit).normal(0, 25, volume.voxels.shape)
    return changed(volume, volume.voxels + noise)


def live_cases(out):
    """Each case's topic, status and subjects, in order of number."""
    cases = {}
    for row in table(out, "cases"):
        cases.setdefault(row["case"], (row["topic"], row["status"], []))[2].append(row["subject"])
    return [(topic, status, "".join(subjects)) for topic, status, subjects in cases.values()]


def groups(workspace):
    return [
        ([r.subject for r in g.records], g.conflicts) for g in Archive(workspace.folder).groups()
    ]
