"""The live view in a notebook: the kernel's side of the widget in page/."""

import itertools
import os
import time
import uuid
from collections import deque
from pathlib import Path
from typing import Any, override
from urllib.parse import quote

import anywidget
import traitlets

from wad_magic.descriptions.run_status import format_steering_lines
from wad_magic.errors import UserError
from wad_magic.journal import events as ev
from wad_magic.reporting.feed import CallEntry, FeedEntry, TextEntry
from wad_magic.session.session import Session
from wad_magic.ui.commands.parser import parse_command
from wad_magic.ui.views.banner_data import build_banner_data
from wad_magic.ui.views.banner_outputs import build_initial_forms, build_summary_form
from wad_magic.ui.views.feed_formatting import format_entry_html
from wad_magic.ui.views.view import View
from wad_magic.util import markup
from wad_magic.util.mime_bundles import MimeBundle
from wad_magic.util.text import replace_surrogates, truncate_middle

_PAGE_DIRECTORY = Path(__file__).with_name("page")
_MAX_FEED_ENTRY_COUNT = 60
_MAX_DRAFT_FRAGMENT_COUNT = 2000
_MAX_DRAFT_LENGTH = 3000
_MAX_REPLY_PREVIEW_LENGTH = 400
_MAX_SUMMARY_REPLY_LENGTH = 4000
_MAX_MESSAGE_ID_COUNT = 200
_HEARTBEAT_INTERVAL_SECONDS = 2.0
# After this long without a message from a page, updates are sent only with the heartbeat and
# without the feed, because the server buffers every message for a disconnected browser.
_PAGE_TIMEOUT_SECONDS = 90.0


class BannerWidget(anywidget.AnyWidget):
    """The traits that the page renders."""

    _esm = "\n".join(path.read_text("utf-8") for path in sorted(_PAGE_DIRECTORY.glob("*.js")))
    _css = (_PAGE_DIRECTORY / "banner.css").read_text("utf-8")

    # The annotations are quoted, since the widget evaluates them and Dict is generic only to mypy.
    data: "traitlets.Dict[str, Any]" = traitlets.Dict().tag(sync=True)  # noqa: UP037
    # The forms that a cell's output can take, and the metadata that names the current one.
    outputs: "traitlets.Dict[str, Any]" = traitlets.Dict().tag(sync=True)  # noqa: UP037
    # The HTML of the streaming reply, or of the running tool's output.
    draft = traitlets.Unicode().tag(sync=True)
    # The heartbeat. It synchronizes the countdown, and prevents the culling of an idle kernel.
    now = traitlets.Float().tag(sync=True)


class Banner(View):
    """One run's banner, however many cells show it."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._feed: dict[str, FeedEntry] = {}
        self._feed_key_counter = itertools.count()
        self._unpublished_keys: set[str] = set()
        self._last_reply = ""
        self._handled_message_ids: deque[str] = deque(maxlen=_MAX_MESSAGE_ID_COUNT)
        self._last_page_message_time = time.monotonic()
        self._last_heartbeat_time = 0.0
        self._unsent_inputs: dict[str, str] = {}  # The text in each input field, by its label.
        self._comm_id = uuid.uuid4().hex
        self._display_id = ""
        now = session.clock.get_time()
        # Notebooks save this, so its keys are a stored format.
        self._output_metadata: dict[str, Any] = {
            "episode": self._open_time,  # Identifies the run, until `%wad say` reopens it.
            "opened": now,  # When this banner was created.
            "shown": 0.0,  # When the cell displayed it.
            "form": "live",
        }
        self._forms = build_initial_forms(self._comm_id, session.identity.last_known_path)
        self._widget = BannerWidget(
            model_id=self._comm_id,
            data=build_banner_data(session, self._run),
            now=now,
            outputs=self._build_outputs(),
        )
        self._widget.on_msg(self._handle_widget_message)

    @override
    def show_in_cell(self) -> None:
        self._update_cell_output("line")
        self._display_id = uuid.uuid4().hex
        self._output_metadata["shown"] = time.time()
        self._display_form(self._output_metadata["form"], is_update=False)
        self._widget.outputs = self._build_outputs()

    @override
    def receive_comm_message(self, comm_id: str, message: dict[str, Any]) -> None:
        if comm_id != self._comm_id:
            return
        if self.is_closed:
            self._resend_final_state()
        else:
            self._last_page_message_time = time.monotonic()
            self._session.run_thread.post_task(self._handle_page_message(message))

    @property
    def _is_page_connected(self) -> bool:
        return time.monotonic() - self._last_page_message_time < _PAGE_TIMEOUT_SECONDS

    @override
    def _handle_event(self, event: ev.Event) -> None:
        for entry in self._feed_builder.build_entries(event):
            if isinstance(entry, CallEntry):
                key = f"call-{entry.id}"  # The finished call replaces the running one.
            else:
                key = str(next(self._feed_key_counter))
            self._feed[key] = entry
            self._unpublished_keys.add(key)
            if isinstance(entry, TextEntry) and not entry.thinking:
                self._last_reply = entry.text
            if len(self._feed) > _MAX_FEED_ENTRY_COUNT:
                oldest_key = next(iter(self._feed))
                self._unpublished_keys.discard(oldest_key)
                del self._feed[oldest_key]

    @override
    def _refresh_display(self) -> None:
        if time.monotonic() - self._last_heartbeat_time >= _HEARTBEAT_INTERVAL_SECONDS:
            self._last_heartbeat_time = time.monotonic()
            self._widget.now = self._session.clock.get_time()
            self._publish_state()
        elif self._is_page_connected:
            self._publish_state()

    @override
    def _show_summary(self, summary: str) -> None:
        """Replace the widget by a static summary, which is also readable in the saved notebook."""
        self._forms["summary"] = self._build_summary_form(summary)
        self._output_metadata["form"] = "summary"
        with self._widget.hold_sync():
            self._publish_state(mode="ended", reason=summary, report_url=self._get_report_url())
            self._widget.outputs = self._build_outputs()
        self._update_cell_output("summary")

    def _handle_widget_message(
        self, _widget: object, message: dict[str, Any], _buffers: object
    ) -> None:
        self.receive_comm_message(self._comm_id, message)

    async def _handle_page_message(self, message: dict[str, Any]) -> None:
        # A message that the interceptor delivered early arrives again through the kernel's queue.
        if message["id"] in self._handled_message_ids:
            return
        self._handled_message_ids.append(message["id"])
        if self.is_closed:
            self._resend_final_state()
        elif message.get("needs_sync"):
            self._resend_live_state()
        elif changed_input := message.get("input"):
            label, text = changed_input
            self._unsent_inputs[label] = replace_surrogates(text)
        elif command_text := message.get("command"):
            await self._execute_command(command_text)

    async def _execute_command(self, command_text: str) -> None:
        try:
            invocation = parse_command(command_text, None, self._session.clock.get_time())
            await invocation.call_handler(self._session)
        except UserError as error:
            self._widget.send({"error": str(error)})

    def _resend_live_state(self) -> None:
        self._unpublished_keys.update(self._feed)
        self._widget.send({"unsent_inputs": self._unsent_inputs})
        self._widget.now = self._session.clock.get_time()
        self._publish_state()

    def _resend_final_state(self) -> None:
        """Update a page that missed the summary, such as one that connected as the run ended."""
        self._widget.send_state(["data", "outputs"])

    def _publish_state(self, **data_overrides: object) -> None:
        if self._unpublished_keys and self._is_page_connected:
            self._publish_feed_entries()
        with self._widget.hold_sync():
            self._widget.draft = self._render_draft()
            data = build_banner_data(self._session, self._run)
            data["last_reply"] = truncate_middle(self._last_reply, _MAX_REPLY_PREVIEW_LENGTH)
            self._widget.data = data | data_overrides

    def _publish_feed_entries(self) -> None:
        # Rendering this late skips the entries that were evicted between two refreshes.
        entries = [
            [key, format_entry_html(entry)]
            for key, entry in self._feed.items()
            if key in self._unpublished_keys
        ]
        self._unpublished_keys.clear()
        self._widget.send({"entries": entries, "max_entry_count": _MAX_FEED_ENTRY_COUNT})

    def _render_draft(self) -> str:
        runtime_status = self._session.runtime_status
        if tool_output := runtime_status.tool_output[-_MAX_DRAFT_LENGTH:]:
            return markup.render_plain_text(tool_output)
        reply = "".join(runtime_status.reply_deltas[-_MAX_DRAFT_FRAGMENT_COUNT:])
        return markup.render_markdown(replace_surrogates(reply[-_MAX_DRAFT_LENGTH:]))

    def _build_outputs(self) -> dict[str, Any]:
        """Return the `outputs` trait. It holds copies, so that traitlets detects each change."""
        return {"metadata": dict(self._output_metadata), "forms": dict(self._forms)}

    def _update_cell_output(self, form: str) -> None:
        """Set the output of the cell that last showed the banner, if any, to `form`."""
        if self._display_id:
            self._display_form(form, is_update=True)

    def _display_form(self, form: str, is_update: bool) -> None:
        self._session.shell.display_pub.publish(
            dict(self._forms[form]),
            {"wad_magic": self._output_metadata | {"form": form}},
            transient={"display_id": self._display_id},
            update=is_update,
        )

    def _get_report_url(self) -> str:
        """Return the report's URL relative to the notebook, or "" if there is no report."""
        if not self._run.report_path:
            return ""
        notebook_path = self._session.identity.last_known_path
        base_directory = notebook_path.parent if notebook_path else "."
        return "./" + quote(os.path.relpath(self._run.report_path, base_directory))

    def _build_summary_form(self, headline: str) -> MimeBundle:
        unsent_texts = filter(None, self._unsent_inputs.values())
        detail_lines = [
            *(f"You had typed, and not sent: {text}" for text in unsent_texts),
            *format_steering_lines(self._session.state),
            self._session.warning_text,
        ]
        return build_summary_form(
            headline,
            last_reply=truncate_middle(self._last_reply, _MAX_SUMMARY_REPLY_LENGTH),
            details="\n".join(filter(None, detail_lines)),
            report_path=self._run.report_path,
            report_url=self._get_report_url(),
        )
