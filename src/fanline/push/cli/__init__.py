"""The `fanline push` commands, by name, each imported only when it is used. pyproject.toml has the entry point."""

from cyclopts import App, Parameter

push = App(name="push", help="Send breaking news to phones.", default_parameter=Parameter(negative=()))

for name, target, summary in [
    ("import", "subscribers:import_", "Add subscribers from a file."),
    ("export", "subscribers:export", "Write the subscribers as CSV."),
    ("topics", "subscribers:topics", "Show each topic's size."),
    ("restore", "subscribers:restore", "Bring back tokens that were removed as dead."),
    ("lookup", "readers:lookup", "Show what is kept about one reader."),
    ("erase", "readers:erase", "Erase one reader."),
    ("send", "alerts:send", "Send an alert."),
    ("cancel", "alerts:cancel", "Stop an alert."),
    ("retract", "alerts:retract", "Stop an alert, and have apps remove it."),
    ("resume", "alerts:resume", "Go on with an alert that has halted."),
    ("report", "reports:report", "Show alerts against their deadlines."),
    ("summary", "reports:summary", "Show how many of a month's alerts met their deadline."),
    ("vapid", "vapid:vapid", "Make a key for Web Push."),
    ("serve", "serve:serve", "Serve the HTTP API for devices and editors."),
    ("keys", "keys:keys", "Make, list and revoke the API's keys."),
    ("sandbox", "sandbox:sandbox", "Run local providers, for rehearsals."),
    ("demo", "demo:demo", "Send to 1.75 million devices in a sandbox."),
]:
    push.command(f"fanline.push.cli.{target}", name=name, help=summary)
