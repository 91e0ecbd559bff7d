"""What every view returns, and the few helpers that keep a user's text from being read as markup."""

import html
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pkm_explore.errors import UserError

CSS = Path(__file__).with_suffix(".css").read_text(encoding="utf-8")
JS = Path(__file__).with_suffix(".js").read_text(encoding="utf-8")


@dataclass(frozen=True, repr=False)
class Picture:
    """A notebook shows it as the value of a cell, and `save` writes it to a file."""

    title: str
    svg: str
    flowing: str | None = None
    """HTML to show in place of the SVG, where text should wrap to the window."""
    attached: str = ""
    """HTML with data for the pointer to read, which a saved picture does without."""

    @property
    def html(self) -> str:
        body = self.svg if self.flowing is None else f"{self.flowing}<template>{self.svg}</template>"
        save = '<button class="save" title="Save this picture as SVG">SVG ↓</button>'
        return f'<figure data-name="{escape(self.title)}">{body}{self.attached}{save}</figure>'

    def save(self, path: str | Path) -> None:
        """The name's ending chooses the format: .svg, .pdf or .png. A PNG has three pixels to each of the screen's."""
        import vl_convert

        path = Path(path)
        match path.suffix.lower():
            case ".svg":
                content = self.svg.encode()
            case ".pdf":
                content = vl_convert.svg_to_pdf(self.svg)
            case ".png":
                # On white, because the converter distorts the colour of pixels that stay translucent.
                on_white = self.svg.replace(">", '><rect width="100%" height="100%" fill="white"/>', 1)
                content = vl_convert.svg_to_png(on_white, scale=3)
            case _:
                raise UserError(f"A picture cannot be saved as {path.name}: end the name in .svg, .pdf or .png")
        if not path.parent.is_dir():
            raise UserError(f"There is no folder {path.parent}")
        path.write_bytes(content)

    def __repr__(self) -> str:
        return f"<Picture: {self.title}>"

    def _repr_html_(self) -> str:
        # Notebooks typeset whatever lies between two dollar signs, unless they are told not to.
        return f'<style>{CSS}</style><div class="pkm tex2jax_ignore mathjax_ignore">{self.html}</div>'


def escape(text: str) -> str:
    return html.escape(text).replace("\r", "&#13;")  # a parser would turn a bare one into a line feed


def choice(**chosen: Any) -> str:
    """The attribute that makes an element clickable. The app turns a choice into a link; None unsets a name."""
    return f' data-choose="{escape(json.dumps(chosen))}"'


def link(label: str, kind: str = "", **chosen: Any) -> str:
    return f'<a class="{kind}"{choice(**chosen)}>{escape(label)}</a>'


def turn(label: str, name: str, current: int, by: int, last: int) -> str:
    """A link to the next or previous multiple of `by`. At an end it is greyed out, so that its neighbours stay put.

    The browser does the sum, so that two quick clicks make two steps, even before the first is drawn.
    """
    at_end = not 0 <= current // abs(by) * abs(by) + by <= last
    step = choice(**{name: {"from": current, "by": by, "last": last}})
    return f'<a class="button" aria-disabled="{json.dumps(at_end)}"{step}>{escape(label)}</a>'


def note(text: str, kind: str = "note") -> str:
    return f'<p class="{kind}">{escape(text)}</p>'


def heading(text: str, explanation: str = "") -> str:
    return f"<h4>{escape(text)}</h4>" + (note(explanation) if explanation else "")


def side_by_side(*parts: str, widths: str = "") -> str:
    """`widths` is a CSS grid template. A narrow window stacks the parts."""
    columns = widths or " ".join(["minmax(0, 1fr)"] * len(parts))
    return f'<div class="row" style="--columns: {columns}">{"".join(f"<div>{part}</div>" for part in parts)}</div>'
