"""Commands that put an app on AWS, and check it there."""

import json as jsonlib
import sys
from pathlib import Path

from fanline._loading import load_app
from fanline._util import extras
from fanline.backends.aws.layout import is_aws
from fanline.cli import output
from fanline.cli.usage import UsageError, check_output_file, check_output_folder, reading, time_option
from fanline.deploy.project import Project, configured_url
from fanline.errors import ConfigError
from fanline.settings import suggestion

ANYWHERE = "aws://fanline"
"""For what does not depend on the prefix."""


def schema(app: str, /, *, role: str | None = None) -> None:
    """Print the SQL that makes or upgrades the app's schema in PostgreSQL. It needs no connection.

    Parameters
    ----------
    role
        Also grant this role all that it needs, to run the app without the right to create anything.
    """
    if role == "":
        raise UsageError("--role is empty: name a role, or leave the option out")
    extras.require("postgres", "psycopg")
    from fanline.backends.postgres import schema

    name = schema.name_of(load_app(app).name)
    print(schema.migration(name), schema.grants(name, role) if role else "", sep="", end="")


def template(app: str, /) -> None:
    """Print the app's CloudFormation template, as JSON. It needs no credentials."""
    from fanline.deploy.template import build

    print(jsonlib.dumps(build(_project(app, fallback=True, warn=True)), indent=2))


def bundle(app: str, target: Path, /) -> None:
    """Gather the app, Fanline and their dependencies.

    Parameters
    ----------
    target
        A file that ends in .zip, for Lambda; or a folder, with a Dockerfile, for `docker build`.
    """
    from fanline.deploy.bundle import gathered, write_context, write_zip

    with reading("TARGET"):
        (check_output_file if target.suffix == ".zip" else check_output_folder)(Path, target)
    project = _project(app, fallback=True)
    try:
        with gathered(project) as files:
            if target.suffix == ".zip":
                write_zip(files, project.python, target)
            else:
                write_context(files, project, target)
    except OSError as error:
        raise ConfigError(f"cannot write {target}: {error.strerror}") from None
    print(f"{target}: {len(files):,} files, for Python {project.python} on {project.config.architecture}")


def deploy(app: str, /, *, yes: bool = False, json: bool = False) -> None:
    """Show what would change on AWS, and apply it through CloudFormation.

    Parameters
    ----------
    yes
        Do not ask first.
    json
        Print the changes and the stack's outputs as JSON, at the end.
    """
    from fanline.deploy import checks, cloud, release

    project, terminal = _project(app), _Terminal(yes, json)
    for finding in checks.in_code(project):
        terminal.tell(finding.as_warning())
    try:
        with cloud.explained():
            outputs = release.deploy(project, terminal)
    except KeyboardInterrupt:
        terminal.tell("Stopped. If the change had begun, CloudFormation carries on with it.")
        raise
    if json:
        output.show_json({"changes": terminal.changes, "outputs": outputs})
    else:
        output.show([{"output": name, "value": value} for name, value in sorted(outputs.items())])


def check(
    app: str,
    /,
    *,
    probe: bool = False,
    wait: str = "20s",
    offline: bool = False,
    ignore: tuple[str, ...] = (),
    json: bool = False,
) -> None:
    """Find what is misconfigured or cannot meet its deadline. The exit status is 1 if anything is.

    Parameters
    ----------
    probe
        Also send a marker from each topic to each queue. No handler sees it.
    wait
        How long a marker may take.
    offline
        Check only the code and the settings.
    ignore
        A rule to leave out. It can be repeated.
    """
    from fanline.deploy import checks
    from fanline.deploy.checks.rules import RULES

    for rule in set(ignore) - set(RULES):
        raise UsageError(f'--ignore: "{rule}" is not a rule{suggestion(rule, RULES)}')
    if probe and offline:
        raise UsageError("--probe sends messages, so it cannot go with --offline")
    patience = time_option("--wait", wait)
    project = _project(app, fallback=True)
    found, is_usable = checks.in_code(project), not offline
    if is_usable and is_aws(configured_url(project.app)):
        live, is_usable = checks.on_aws(project)
        found += live
    if is_usable:
        found += checks.leftovers(project.app, app) + checks.against_deadlines(project.app)
    if probe and is_usable:
        lost, routes = checks.by_probe(
            project.app, patience, {f.subject for f in found if f.rule == "startup"}
        )
        found += lost
        if not json:
            output.show([route._asdict() for route in routes], title="Probes")
    found = [finding for finding in dict.fromkeys(found) if finding.rule not in ignore]
    if json:
        output.show_json([finding._asdict() for finding in found])
    else:
        lines = [f"{each.subject}: {each.problem} [{each.rule}]\n  fix: {each.fix}" for each in found]
        print(output.printable("\n".join(lines)) or "Nothing is wrong.")
    if found:
        sys.exit(1)


def sweep(app: str, /) -> None:
    """Fire the timers that are due, once: join timeouts and long delays. Running workers do this themselves."""
    from fanline.deploy.runtime import sweeper

    loaded = load_app(app)
    loaded.client.call(lambda store: sweeper.sweep(loaded, store))
    loaded.close()


def _project(spec: str, *, fallback: bool = False, warn: bool = False) -> Project:
    app = load_app(spec)
    if not fallback or is_aws(configured_url(app)):
        return Project(app, spec)
    if warn:
        print(f"FANLINE_URL is not aws://PREFIX, so this is for {ANYWHERE}", file=sys.stderr)
    return Project(app, spec, ANYWHERE)


class _Terminal:
    def __init__(self, yes: bool, json: bool) -> None:
        self.changes: output.Rows = []
        self._yes, self._json = yes, json

    def tell(self, line: str) -> None:
        print(output.printable(line), file=sys.stderr)

    def show(self, changes: output.Rows) -> None:
        self.changes = changes
        if not self._json:
            output.show(changes, empty="No resource changes, only the stack's own details.")
            sys.stdout.flush()
        elif not self._yes:
            self.tell("\n".join(" ".join(change.values()) for change in changes))

    def confirm(self, question: str) -> None:
        output.confirm(question, yes=self._yes)
