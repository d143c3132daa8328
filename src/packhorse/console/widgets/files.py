"""Opening a file of the browser's machine."""

from collections.abc import Awaitable, Callable

from nicegui import events, ui

from packhorse.console.tab import Tab
from packhorse.console.widgets import parts
from packhorse.model import limits
from packhorse.model.errors import PackhorseError


def open_button(
    tab: Tab, label: str, on_file: Callable[[bytes, str], Awaitable[object]]
) -> ui.button:
    """`on_file` gets the content and the name. What it refuses, the user is told."""

    async def receive(event: events.UploadEventArguments) -> None:
        upload.reset()
        try:
            await on_file(await event.file.read(), event.file.name)
        except PackhorseError as error:
            tab.complain(str(error))

    upload = ui.upload(
        auto_upload=True,
        max_file_size=limits.DOCUMENT_BYTES,
        on_upload=receive,
        on_rejected=lambda: tab.complain(f"The file is over {limits.DOCUMENT_BYTES:,} bytes."),
    ).style("display: none")
    # In the browser's own handler, since only a click may open its file chooser.
    pick = f"() => runMethod({upload.id}, 'pickFiles', [])"
    return parts.button(label, icon="o_folder_open").on("click", js_handler=pick)


def save(tab: Tab, data: bytes, name: str) -> None:
    tab.client.download(data, name, "application/octet-stream")
