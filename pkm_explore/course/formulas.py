"""LaTeX as MathML, which a browser typesets with no script and no font to fetch."""

import html
import re
from itertools import pairwise
from xml.etree.ElementTree import Element, tostring

from latex2mathml.converter import convert_to_element

# What the converter does not know, or gets wrong, in words that it does.
RESPELT = {
    r"\{aligned\}": "{align*}",
    r"\\operatorname\*": r"\\operatorname",
    r"(?<=\{arg)\\,(?=m)": "",
    r"\\mathrm\{(\w)\}": r"\\text{\1}",
    r"\\mathbb(\{1\}| 1)": r"\\text{𝟙}",
    r"\{,\}": r"\\text{,}",
}
UNSPACED, CLOSING = set("|‖/⊤…"), set(")]}|‖⌋⌉⟩!…⋯")
# Only a font made for mathematics can stretch a bracket. Windows, macOS and most of Linux each have one of these.
FONTS = "font-family:Latin Modern Math,STIX Two Math,Cambria Math,DejaVu Math TeX Gyre,math"


def to_mathml(latex: str, block: bool = False) -> str:
    for spelling, known in RESPELT.items():
        latex = re.sub(spelling, known, latex)
    formula = convert_to_element(latex, display="block" if block else "inline")
    for part in formula.iter():
        part.text = html.unescape(part.text or "")
    for part in formula.iter():
        _adapt(part)
        for before, sign in pairwise(part):
            if sign.text == "−" and before.tag == "mo" and before.text not in CLOSING:
                sign.set("form", "prefix")  # a sign, not a subtraction
    formula.attrib = {"display": "block", "style": f"{FONTS};margin:.8em 0"} if block else {"style": FONTS}
    return tostring(formula, encoding="unicode", short_empty_elements=False)


def _adapt(part: Element) -> None:
    """Chromium implements only the core of MathML, so the rest is said in CSS, and spaces are set as TeX sets them."""
    text = part.text or ""
    if part.tag in ("mi", "mo") and len(text) > 1 and text.isalpha():  # log, max, softmax
        part.tag = "mo"
        part.attrib |= {"lspace": "0.17em", "rspace": "0.17em"}
    elif part.tag == "mo" and text in UNSPACED:
        part.attrib = {"lspace": "0", "rspace": "0", "stretchy": "true" if "form" in part.attrib else "false"}
    elif part.tag == "msup" and part[1].text in ("′", "″"):  # the glyph is raised already
        part.tag = "mrow"
    elif part.tag == "msubsup" and part[2].text in ("′", "″"):
        primed = Element("mrow")
        primed.extend([part[0], part[2]])
        part.tag, part[:] = "msub", [primed, part[1]]
    elif part.tag == "mi" and re.fullmatch("[Γ-Ω]", text):
        part.set("mathvariant", "normal")
    elif part.tag == "menclose":
        part.tag, part.attrib = "mrow", {"style": "border:1px solid;padding:.3em"}
    elif part.tag == "mtd" and (side := part.get("columnalign")):
        aligned = f"text-align:{side};text-align:-webkit-{side}"
        part.set("style", f"{aligned};padding-right:0" if side == "right" else aligned)
    elif part.get("mathvariant", "").startswith("bold"):
        part.set("style", "font-weight:bold")
