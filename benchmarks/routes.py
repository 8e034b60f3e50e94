"""What each route finds alone, and all together, among real scans and altered copies of them."""

import itertools
import os
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from sqlalchemy import select

from dejascan.adapters.db.schema import FingerprintRow, ScanRow, SourceRow
from dejascan.adapters.formats.volume_files import read_volume
from dejascan.models.features.copy_code import MAX_DIFFERING_BITS
from dejascan.models.types import Kind, Matcher
from dejascan.service.cases.sentences import describe_pair
from dejascan.service.check.verifier import is_match
from dejascan.service.store.pairs import load_pairs
from dejascan.service.workers.verify import compare
from dejascan.service.workspace import Workspace

from . import alterations
from .common import DEJASCAN, print_table, real_volumes, run, save

MATCHERS = (Matcher.COPY_CODE, Matcher.EMBEDDING, Matcher.KEYPOINTS)
HEADS_EACH, BODIES_EACH = 6, 4


def main(scratch: Path) -> None:
    rows, rng = real_volumes(os.environ.get("SPLIT", "test")), np.random.default_rng(0)
    heads = [row for row in rows if row["use"] == "t1"]
    whole = [row for row in heads if row["skull"] == "yes"]
    bodies = [row for row in rows if row["use"] == "body"]
    listed = {row["path"]: (row["person"], row["path"]) for row in heads + bodies}  # person, record
    made = {}

    def alter(kinds: dict, pool: list[dict], each: int, *, same_record: bool = False) -> None:
        turn = itertools.cycle(rng.permutation(np.array(pool)))
        for label, alteration in kinds.items():
            for row in itertools.islice(turn, min(each, len(pool))):
                volume = alteration(read_volume(Path(row["path"])), rng)
                path = str(save(volume, scratch / f"{len(listed)}.nii"))
                listed[path] = row["person"], row["path"] if same_record else path
                made[path] = label, row["path"]

    alter(alterations.ANY, heads, HEADS_EACH)
    alter(alterations.ANY, bodies, BODIES_EACH)
    alter(alterations.HEAD, whole, 10)
    alter(alterations.CT, [row for row in bodies if row["contrast"] == "CT"], 10)
    alter(alterations.ONE_PERSON, whole, 10, same_record=True)
    lines = [f"{path},bench,{record}\n" for path, (_, record) in listed.items()]
    (scratch / "manifest.csv").write_text("".join(["path,dataset,subject\n", *lines]))
    run(*DEJASCAN, "audit", scratch / "manifest.csv", "-w", scratch / "workspace")
    _score(
        Workspace(scratch / "workspace"),
        {path: person for path, (person, _) in listed.items()},
        made,
    )


def _score(workspace: Workspace, person: dict[str, str], made: dict[str, tuple[str, str]]) -> None:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    with workspace.db() as db:
        pairs = {frozenset((p.a.label, p.b.label)): p for p in load_pairs(db)}
        for path, (label, source) in made.items():
            pair = pairs.get(frozenset((path, source)))
            counts[label].update(["made", "together", pair.kind] if pair else ["made"])
            for route in MATCHERS if pair else ():
                sides = (scan.files(workspace) for scan in pair.scans)
                counts[label][route] += route in pair.matchers and is_match(
                    compare(*sides, [route])
                )
        coded = select(SourceRow.label, FingerprintRow.code).join(SourceRow.scans)
        codes = {path: int.from_bytes(c) for path, c in db.execute(coded.join(ScanRow.fingerprint))}
    mixed = {label: counts.pop(label) for label in alterations.ONE_PERSON}
    counts["All"] = sum(counts.values(), Counter())
    columns = ("made", *MATCHERS, "together", Kind.COPY)
    header = (
        "Alteration",
        "Made",
        "Copy code",
        "Embedding",
        "Keypoints",
        "Together",
        "Of those, `copy`",
    )
    print_table(header, ([label, *(found[c] for c in columns)] for label, found in counts.items()))

    false = [
        p
        for ends, p in pairs.items()
        if p.kind is Kind.MIXED_RECORD or len({person[e] for e in ends}) > 1
    ]
    strangers = [(a, b) for a, b in itertools.combinations(codes, 2) if person[a] != person[b]]
    by_code = sum((codes[a] ^ codes[b]).bit_count() <= MAX_DIFFERING_BITS for a, b in strangers)
    print(
        f"{len(false)} false flags in {len(person)} scans, {len(strangers):,} pairs of strangers."
    )
    print(f"Of those pairs, the copy code without verification would flag {by_code}.")
    for label, found in mixed.items():
        print(f"Simulated {label}: {found[Kind.MIXED_RECORD]} of {found['made']} called mixed.")
    for pair in false:
        names = (made.get(scan.label, scan.label) for scan in pair.scans)
        print("False:", *names, describe_pair(pair))
