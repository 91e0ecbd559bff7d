"""The script and styles of all parts of a page, as one file that a browser fetches once.

Given to Streamlit directly, they would be sent again with every part at every click.
"""

import json
from hashlib import sha256
from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from pkm_explore.views.parts import PARTS_CSS
from pkm_explore.views.picture import CSS, JS

from .examples import EXAMPLES


def _own(name: str) -> str:
    return (Path(__file__).parent / name).read_text(encoding="utf-8")


_STYLES = CSS + PARTS_CSS + _own("parts.css")
_TEXTS = sorted({example.link.get("text", "") for examples in EXAMPLES.values() for example in examples})
_CONSTANTS = f"const STYLES = {json.dumps(_STYLES)}, EXAMPLE_TEXTS = {json.dumps(_TEXTS)};"
_SCRIPT = "\n".join([_CONSTANTS, JS, _own("mailbox.js"), _own("links.js")])
_NAME = f"pkm-{sha256(_SCRIPT.encode()).hexdigest()[:16]}.js"  # another version gets another name


async def _send(request: Request) -> Response:
    return Response(_SCRIPT, media_type="text/javascript", headers={"Cache-Control": "max-age=31536000, immutable"})


# The app may be under any path prefix, so the script is fetched from beside the page that the browser first opened.
SCRIPT_ROUTE = Route(f"/{{prefix:path}}{_NAME}", _send)
SCRIPT_LOADER = f"""const script = await import(new URL("{_NAME}", performance.getEntriesByType("navigation")[0].name));
export default script.default;
"""
