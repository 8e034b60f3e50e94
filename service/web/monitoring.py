"""`/health` and Prometheus `/metrics`. They need no login, and hold counts only."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric

from ..admin.status import Overall, overall_status
from .dependencies import Here

router = APIRouter(include_in_schema=False)


@router.get("/health")
def health(request: Request, workspace: Here) -> JSONResponse:
    status = overall_status(workspace)
    problems = list(dict.fromkeys(request.app.state.problems() + status.problems))
    body = {
        "status": "failing" if problems else "ok",
        "problems": problems,
        "backlog": sum(status.backlog.values()),
        "outbox": sum(pacs.outbox for pacs in status.pacs.values()),
    }
    return JSONResponse(body, 503 if problems else 200)


@router.get("/metrics")
def metrics(workspace: Here) -> Response:
    return Response(
        generate_latest(_Gauges(overall_status(workspace))), media_type=CONTENT_TYPE_LATEST
    )


@dataclass(frozen=True)
class _Gauges:
    status: Overall

    def collect(self) -> Iterator[Metric]:
        status, pacs = self.status, self.status.pacs.items()
        yield _by("backlog", "Series or scans that wait", "step", status.backlog)
        yield _by("scans", "Scans", "status", status.scans)
        yield _by("checks", "Scans that got each check", "check", status.checks)
        yield _by("outbox", "SRs not yet sent", "pacs", {n: p.outbox for n, p in pacs})
        yield _by(
            "reports_today", "SRs sent in 24 hours", "pacs", {n: p.sent_today for n, p in pacs}
        )
        swept = {n: p.last_sweep.timestamp() for n, p in pacs if p.last_sweep}
        yield _by("last_sweep_timestamp_seconds", "When the last sweep ended", "pacs", swept)
        troubled = {n: len(p.sweep_problems) for n, p in pacs}
        yield _by("last_sweep_problems", "Kinds of problem in the last sweep", "pacs", troubled)
        yield GaugeMetricFamily("dejascan_open_cases", "Cases to review", status.open_cases)
        yield GaugeMetricFamily(
            "dejascan_quarantined", "Received series that failed", status.quarantined
        )
        yield GaugeMetricFamily("dejascan_free_bytes", "Free disk", status.free_gb * 1e9)


def _by(name: str, help_: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"dejascan_{name}", help_, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
