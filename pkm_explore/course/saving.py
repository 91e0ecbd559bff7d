"""How the course's JupyterLab saves notebooks: no answer is lost when it stops, and none reopens with an error.

With jupyter-collaboration, the server holds each open document, and the browser sends it every keystroke. It writes the
file after a second without changes, but drops that write if the server stops first. So we write it then.
"""

import signal
from typing import Any

from jupyter_server.serverapp import ServerApp

WIDGET = "application/vnd.jupyter.widget-view+json"
RUN_AGAIN = "This part is interactive. To bring it back, run the cells above it, and then run this cell."


def replace_widgets(model: dict[str, Any], **_: Any) -> None:
    """Called before a file is saved. A widget ends with its kernel, so the file gets advice in its place."""
    if model.get("type") != "notebook":
        return
    for cell in model["content"].get("cells", []):
        for output in cell.get("outputs", []):
            if WIDGET in output.get("data", {}):
                output["data"] = {"text/plain": RUN_AGAIN}


class SavingServer(ServerApp):
    """Writes every open document before it stops, whether for Ctrl+C, a closed terminal or File > Shut Down."""

    def init_signal(self) -> None:
        for name in ("SIGINT", "SIGTERM", "SIGHUP"):
            if hasattr(signal, name):  # Windows has no SIGHUP
                signal.signal(getattr(signal, name), lambda *_: self.stop(from_signal=True))

    async def cleanup_extensions(self) -> None:
        from jupyter_server_ydoc.rooms import DocumentRoom
        from jupyter_server_ydoc.utils import decode_file_path

        await self.cleanup_kernels()  # first, so that what they were printing is saved too
        (keeper,) = self.extension_manager.extension_apps["jupyter_server_ydoc"]
        for name, room in list(keeper.ywebsocket_server.rooms.items()):
            if isinstance(room, DocumentRoom) and room.ready:  # a room is empty until it has read its file
                form, kind, file_id = decode_file_path(name)
                try:
                    content = await (await keeper.get_document(room_id=name, copy=False)).aget()
                    model = {"format": form, "type": kind, "content": content}
                    await keeper.file_loaders[file_id].maybe_save_content(model)
                except Exception as error:  # its file was deleted, say. The others must still be written.
                    self.log.error("An open document was not saved: %r", error)
        await super().cleanup_extensions()
