"""Commands that answer for one visit or two scans."""

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from dejascan.adapters.errors import UserError

from .options import AsJson, Config, Folder, note, opened
from .terminal import say

commands = typer.Typer()

Scans = Annotated[
    Path, typer.Argument(help="A DICOM or volume file, a folder, or a zip or tar file.")
]


@commands.command()
def submit(
    source: Scans,
    dataset: Annotated[str, typer.Option(help="The trial or site.")],
    subject: Annotated[str, typer.Option(help="The subject's ID there.")],
    session: Annotated[str, typer.Option(help="The visit, such as baseline.")],
    workspace: Folder,
    config: Config = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Remove what was submitted for this visit before.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Take in one visit, and say whether it shows the subject's own person.

    Exits with 1 if the visit is in a case. Otherwise it exits with 3 if the visit could not be
    judged. A bad upload gives 2, and none of it is kept.
    """
    from ..cases.wording import TITLES
    from ..intake.uploads import Submission
    from ..submit import submit

    visit = Submission.of(dataset, subject, session, replace=replace)
    _must_exist(source)
    verdict = submit(here := opened(workspace, config, create=True), source, visit)
    note(here, "submitted", f"upload {verdict.upload}")
    if as_json:
        print(json.dumps(asdict(verdict), indent=2))
        raise typer.Exit(verdict.exit_status)
    say(f"Identity: {verdict.identity}, as {verdict.reason}.")
    for earlier in verdict.sent_before_as:
        say(f"Sent before as {earlier.dataset}/{earlier.subject} {earlier.session}".strip() + ".")
    for record in verdict.enrolled_as:
        say(f"This person is also {record.dataset}/{record.subject}.")
    for case in verdict.cases:
        say(f"Case {case.id}: {TITLES[case.topic]} ({case.status}).")
    for name in verdict.ignored:
        say(f"Left out, as it is neither DICOM nor a volume: {name}")
    raise typer.Exit(verdict.exit_status)


@commands.command()
def compare(
    a: Scans,
    b: Scans,
    picture: Annotated[Path | None, typer.Option(help="Write a slice of each to this PNG.")] = None,
    as_json: AsJson = False,
) -> None:
    """Say whether two scans are copies, or show one person or two. Needs no workspace."""
    from dejascan.adapters.files import durable

    from ..compare import compare

    _must_exist(a)
    _must_exist(b)
    found = compare(a, b, pictured=bool(picture))
    if picture:
        if not found.picture:
            raise UserError("These scans are too thin to picture.")
        with durable(picture.absolute()) as file:
            file.write(found.picture.png)
    if as_json:
        print(json.dumps({"verdict": found.verdict, "score": found.score, "reason": found.reason}))
    else:
        say(f"{found.verdict} ({found.score:.2f}): {found.reason}")


def _must_exist(path: Path) -> None:
    if not os.path.lexists(path):
        raise UserError(f"{path} does not exist.")
