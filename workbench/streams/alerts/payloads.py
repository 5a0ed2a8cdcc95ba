"""An alert as each kind of webhook wants it. Its text comes from rows, so it must not mention, link or format."""

import html
import re
from collections.abc import Callable
from typing import Literal
from urllib.parse import SplitResult

from workbench.streams.alerts.sender import Message
from workbench.streams.alerts.wording import with_suppressed

Format = Literal["json", "slack", "teams"]

_ADDRESSES: dict[Format, str] = {
    "slack": r"hooks\.slack(-gov)?\.com/services/.*",
    "teams": r"[^/]+\.(webhook\.office\.com|logic\.azure\.com|api\.powerplatform\.com)/.*",
}
_MOST_IN_SLACK = 3000


def format_for(address: SplitResult) -> Format:
    place = f"{address.hostname}{address.path}"
    return next((name for name, pattern in _ADDRESSES.items() if re.fullmatch(pattern, place)), "json")


def _line(alert: Message) -> str:
    return f"{alert['box']}: {with_suppressed(alert['text'], alert.get('suppressed', 0))}"


def _for_slack(alert: Message) -> Message:
    """The block is what is shown, and `text` what a notification says."""
    text = html.escape(_line(alert), quote=False)
    block = {"type": "section", "text": {"type": "plain_text", "text": text[:_MOST_IN_SLACK], "emoji": False}}
    return {"text": text, "mrkdwn": False, "unfurl_links": False, "unfurl_media": False, "blocks": [block]}


def _for_teams(alert: Message) -> Message:
    """A TextRun, unlike a TextBlock, is not read as Markdown. `alert` is for a workflow of the analyst's own."""
    run = {"type": "TextRun", "text": re.sub(r"\{(?=\{)", "{\u200b", _line(alert))}  # {{DATE(…)}} would be worked out
    card = {"type": "AdaptiveCard", "version": "1.2", "body": [{"type": "RichTextBlock", "inlines": [run]}]}
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": None, "content": card}
    return {"type": "message", "attachments": [attachment], "alert": alert}


PAYLOADS: dict[Format, Callable[[Message], Message]] = {"json": dict, "slack": _for_slack, "teams": _for_teams}
