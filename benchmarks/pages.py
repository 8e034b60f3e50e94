"""The review pages in Chromium, with 10,000 cases in 250 datasets."""

import random
import statistics
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from playwright.sync_api import Page, sync_playwright
from sqlalchemy import insert, select

from dejascan.adapters.db.schema import ComparisonRow, PairRow, RecordRow, ScanRow, SourceRow
from dejascan.service.cases.gather import gather_cases
from dejascan.service.store.cases import mark_stale
from dejascan.service.workspace import Workspace
from demo.heads import synthetic_head
from demo.servers import Dejascan

from .common import print_table, run, save, seconds, system_program

CASES, DATASETS, PEOPLE = 10_000, 250, 6


def main(scratch: Path) -> None:
    service = Dejascan(scratch / "workspace")
    for number in range(2 * PEOPLE):
        save(synthetic_head(*divmod(number, 2)), scratch / f"{number}.nii")
    run(*service.command("audit", scratch))
    run(*service.command("user", "add", "bench", "--reviewer", "*"), input=b"benchmarking")
    _multiply(Workspace(service.workspace))
    with ExitStack() as stack:
        service.start()
        stack.callback(service.stop)
        browser = stack.enter_context(sync_playwright()).chromium.launch(
            executable_path=system_program("chromium"), args=["--disable-background-networking"]
        )
        page = browser.new_page(base_url=service.url)
        page.request.post("/login", form={"name": "bench", "password": "benchmarking"})
        paths = (
            "/cases",
            "/cases?dataset=set7",
            "/overlaps",
            "/groups",
            "/visits",
            "/status",
            "/api/cases",
        )
        rows = [(f"`{path}`", seconds(partial(page.goto, path), 3)) for path in paths]
        page.goto("/cases?kind=same_person")
        page.click("#start")
        rows.append(
            ("From a key to the next case, drawn", statistics.median(_next(page) for _ in range(5)))
        )
        rows.append(("`dejascan report`", seconds(lambda: run(*service.command("report")))))
    print_table(("Page", "Seconds"), rows)


def _next(page: Page) -> float:
    page.wait_for_selector("main[data-ready]")
    page.wait_for_timeout(400)  # a quick reviewer, with the pause that the page enforces
    return page.evaluate("""() => new Promise((done) => {
        const start = performance.now(), stop = () => done((performance.now() - start) / 1000);
        new MutationObserver(() => requestAnimationFrame(stop))
            .observe(document.body, { childList: true });
        document.querySelector("[data-answer=yes]").click();
    })""")


def _multiply(workspace: Workspace) -> None:
    """Files the real pairs' scans again under new records."""
    rng = random.Random(0)
    with workspace.db() as db:
        scans, sources, pairs, comparisons = (
            [dict(row) for row in db.execute(select(table.__table__)).mappings()]
            for table in (ScanRow, SourceRow, PairRow, ComparisonRow)
        )
        by_id = {scan["id"]: scan for scan in scans}
        evidence = {(row["a_id"], row["b_id"]): row for row in comparisons}
        tables = RecordRow, SourceRow, ScanRow, ComparisonRow, PairRow
        new: dict[type, list[dict]] = {table: [] for table in tables}
        for number in range(1000, 1000 + 2 * CASES, 2):
            pair = rng.choice(pairs)
            for n, old in ((number, pair["a_id"]), (number + 1, pair["b_id"])):
                new[RecordRow].append(
                    {"id": n, "dataset": f"set{rng.randrange(DATASETS)}", "subject": str(n)}
                )
                new[SourceRow].append(sources[0] | {"id": n, "key": str(n), "record_id": n})
                new[ScanRow].append(by_id[old] | {"id": n, "source_id": n, "record_id": n})
            kind = {"kind": rng.choice(["exact", "same_person"]), "score": rng.uniform(0.7, 1)}
            ids = {"a_id": number, "b_id": number + 1}
            new[ComparisonRow].append(evidence[pair["a_id"], pair["b_id"]] | ids)
            new[PairRow].append(pair | kind | ids | {"case_id": None})
        for table, rows in new.items():
            db.execute(insert(table), rows)
        mark_stale(db)
        db.commit()
    print(f"Gathering {CASES:,} new cases: {seconds(lambda: gather_cases(workspace)):.1f} s\n")
