"""`dejascan user`."""

import sys
from typing import Annotated

import typer

from .options import Config, Folder, opened
from .terminal import say

commands = typer.Typer(help="Manage who may log in.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(help="The name that the user logs in with.")]


@commands.command()
def add(
    name: Name,
    workspace: Folder,
    config: Config = None,
    reviewer: Annotated[
        list[str] | None,
        typer.Option(help="A dataset whose cases the user may decide. '*' means all."),
    ] = None,
    viewer: Annotated[
        list[str] | None,
        typer.Option(help="A dataset whose cases the user may see. '*' means all."),
    ] = None,
    no_password: Annotated[
        bool,
        typer.Option(
            "--no-password", help="Set no password, as the user comes by a proxy or a token."
        ),
    ] = False,
    create: Annotated[
        bool, typer.Option("--create", help="Make the workspace if there is none yet.")
    ] = False,
) -> None:
    """Add a user, or replace a user's password and roles.

    It asks for the password, or reads it from standard input.
    """
    from ..review.accounts import ALL_DATASETS, OWNER, grants_of, save_user
    from ..review.views import datasets
    from ..workspace import CONFIG_NAME

    grants, password = grants_of(viewer or (), reviewer or ()), None
    here = opened(workspace, config, create=create or (workspace / CONFIG_NAME).is_file())
    if not no_password and sys.stdin.isatty():
        password = typer.prompt("Password", hide_input=True, confirmation_prompt=True)
    elif not no_password:
        password = sys.stdin.readline().rstrip("\r\n")
    with here.db() as db:
        save_user(db, name, password, grants)
        known = {ALL_DATASETS, *datasets(db, OWNER)}
    for dataset in sorted(grants.keys() - known):
        say(f"Warning: there is no dataset {dataset} yet. Names must match exactly.")
    say(f"Saved {name}.")


@commands.command("list")
def list_users(workspace: Folder, config: Config = None) -> None:
    """List the users and their roles."""
    from ..review.accounts import all_users

    with opened(workspace, config).db() as db:
        for user in all_users(db):
            say(f"{user.name}: " + ", ".join(f"{role} of {d}" for d, role in user.grants.items()))


@commands.command()
def remove(name: Name, workspace: Folder, config: Config = None) -> None:
    """Remove a user with their logins and tokens. Their decisions stay."""
    from ..review.accounts import remove_user

    with opened(workspace, config).db() as db:
        remove_user(db, name)
    say(f"Removed {name}.")


@commands.command()
def token(name: Name, workspace: Folder, config: Config = None) -> None:
    """Print a new API token, which lasts until the user is added again or removed."""
    from ..review.accounts import issue_token

    with opened(workspace, config).db() as db:
        say(issue_token(db, name, None))
