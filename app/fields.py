"""What a press of a button sends to the server."""

from base64 import b64decode
from typing import Any

from pkm_explore.api import Model
from pkm_explore.errors import UserError


class Fields(dict[str, Any]):
    """The button's own fields, the address and the form's boxes, all as they were at the click."""

    def text(self, name: str) -> str:
        return str(self.get(name, ""))

    def layer(self, model: Model) -> int:
        return next((layer for layer in model.layers if str(layer) == self.text("layer")), model.layers[0])

    def file(self) -> tuple[str, bytes]:
        """The name and content of the form's file."""
        if not isinstance(file := self.get("file"), dict):
            raise UserError("Choose a file first.")
        return file["name"], b64decode(file["content"])
