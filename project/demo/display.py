"""What the terminal shows."""

from django.conf import settings
from django.urls import reverse
from rich import box
from rich.console import Group, RenderableType
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from flows.models import Breaker
from project.demo import people
from project.demo.services import Services
from project.demo.story import Story

COLOURS = {
    **dict.fromkeys(["sent", "active", "ordered", "completed"], "green"),
    **dict.fromkeys(["on_hold", "retrying", "held"], "yellow"),
    **dict.fromkeys(["failed", "rejected", "stalled"], "red"),
}
_SPINNER = Spinner("dots", style="cyan")


def progress(stories: list[Story], services: Services, seconds: float, *, final: bool) -> RenderableType:
    """Until it is `final`, failures are cut to one line, so that the table fits a small terminal."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, header_style="dim")
    table.add_column(width=1)
    table.add_column("record, status", no_wrap=True, width=14)
    table.add_column("flow, step", no_wrap=True, width=14)
    table.add_column("story, latest failure")
    for story in stories:
        table.add_row(
            _mark(story),
            Text("\n").join([Text(str(story.record), "bold"), _coloured(story.record.status)]),
            _position(story),
            Group(Text(story.title), Text(_latest_failure(story), "dim", no_wrap=not final, overflow="ellipsis")),
        )
    return Group(table, Text(), _outside_world(services, seconds))


def change(story: Story) -> Text:
    return Text.assemble(
        f"{story.record}: ", _coloured(story.record.status), ", flow ", _coloured(story.instance.activity)
    )


def invitation(services: Services, password: str) -> RenderableType:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    grid.add_row("Admin", Text(services.site_url + reverse("admin:index"), "bold cyan"))
    grid.add_row("User", Text(people.MANAGER, "bold"))
    grid.add_row("Password", Text(password, "bold"))
    grid.add_row("REST API", Text(services.site_url + reverse("api-docs"), "cyan"))
    grid.add_row("Mail", Text(str(settings.DEMO_DIR / "mail")))
    grid.add_row("Try", "Approve the order that is waiting for you under Flows, Tasks.")
    grid.add_row("", "Give Newcomer Ltd a VAT number, then retry its invoice's incident.")
    grid.add_row("Stop", "Ctrl-C")
    return Group(Text(), grid, Text())


def _coloured(word: str) -> Text:
    return Text(word.replace("_", " "), COLOURS.get(word, "cyan"))


def _mark(story: Story) -> RenderableType:
    if not story.is_over:
        return _SPINNER
    return Text("✗", "bold red") if story.unmet else Text("✓", "bold green")


def _position(story: Story) -> Text:
    token = story.instance.tokens.last()
    is_held = token is not None and token.state == token.State.HELD
    activity = _coloured("held" if is_held else story.instance.activity)
    return Text("\n").join([activity, Text(token.step if token else "", "dim")])


def _latest_failure(story: Story) -> str:
    if not story.failures:
        return ""
    latest = story.failures[-1]
    code = f"code {latest.code} · " if latest.code else ""
    return f"{len(story.failures)} failed · {code}{latest.message}"


def _outside_world(services: Services, seconds: float) -> Text:
    is_open = any(breaker.is_open for breaker in Breaker.objects.filter(name="hosting"))
    return Text.assemble(
        (f"{seconds:.1f} s · mail delivered: {len(services.mail.delivered)} · hosting provider: ", "dim"),
        ("down", "red") if services.hosting.outage_left else ("up", "green"),
        (" · breaker: ", "dim"),
        ("open", "yellow") if is_open else ("closed", "green"),
    )
