"""The site's pages to click through: the token view of each shipped model, Lookup and Facts.

Every figure is computed here, by the real models, when the site is built.
"""

from collections.abc import Iterator
from pathlib import Path

import pkm_explore as pkm
from app.pages.fact_answers import answered
from pkm_explore.analysis.facts.fact_checks import answers_to, checks_for
from pkm_explore.api.exporting import about_model, listing_order, token_views
from pkm_explore.views.fact_view import answer_cards, check_table, learned_source, silence_label
from pkm_explore.views.lookup import lookup_pictures
from pkm_explore.views.lookup_view import finding_head, head_switch, lookup_panel
from pkm_explore.views.page import PageView, clickable_page
from pkm_explore.views.parts import links
from pkm_explore.views.picture import escape, heading, link, note, side_by_side
from pkm_explore.views.token_page import MADE_WITH, introduction, reading_guide
from pkm_explore.views.token_view import reading_strip

FOLDER = "explore"
LION = "A lion is larger than a cat, but smaller than a horse."
TEXTS = {
    "tiny": [
        "She sailed from the United States to New Zealand in 1893.",
        LION,
        "In 1945, the Second World War ended, and the rest of the world began to rebuild.",
    ],
    "distilgpt2": [
        "She died at the age of 66 in the south of France, after years of illness.",
        "The company borrowed money from the bank. They fished from the river bank.",
        "The doctor prescribed a new drug.",
    ],
    "atlas": [
        "The capital of Australia is Canberra.",
        "She flew from Kenya to Japan with a bar of gold.",
        "The river flows north past the old city and into the sea.",
    ],
}
LOOKUP_TEXT, LOOKUP_WORD = LION, " larger"
QUESTIONS = {
    "What is the capital of Kenya?": " Mombasa",
    "What is the highest mountain of Kenya?": " Mount Kenya",
    "What is the capital of Australia?": " Sydney",
    "What is the currency of Japan?": " euro",
    "What is the symbol of gold?": " Go",
    "Which country is Naivasha in?": " Peru",
}
"""Each with the answer that a reader can teach. scholar was never taught a mountain."""
STATES = {None: "unedited", "silence": "after silencing", "teach": "after teaching"}
PAGES = {
    "facts": ("Facts", "Ask a model for a capital, silence the slots that hold it, and teach it another."),
    "lookup": ("Lookup", "Follow one search of the memory, step by step."),
    "tiny": ("Tokens: tiny", "See which slots each token reads, in a small model that was trained with its memory."),
    "distilgpt2": ("Tokens: distilgpt2", "See the same in a pretrained model that was given a memory afterwards."),
    "atlas": ("Tokens: atlas", "See the same in the model whose slots hold facts."),
}


def write_pages(site: Path) -> None:
    models = {name: pkm.load(name, "cpu") for name in TEXTS}
    pages = {name: tokens_page(model, TEXTS[name]) for name, model in models.items()}
    pages |= {"lookup": lookup_page(models["tiny"]), "facts": facts_page(pkm.load("scholar", "cpu"), QUESTIONS)}
    (site / FOLDER).mkdir(exist_ok=True)
    for name, page in pages.items():
        (site / FOLDER / f"{name}.html").write_text(page, encoding="utf-8")


def invitation() -> str:
    """Markdown for the site's front page."""
    items = (f'- <a href="{FOLDER}/{name}.html"><b>{title}</b></a>. {about}' for name, (title, about) in PAGES.items())
    opening = "## Try it in your browser\n\nThese pages need nothing installed, and work on a tablet or a phone."
    worksheet = 'A <a href="worksheet.html">worksheet</a> leads you through them.'
    return "\n".join([opening, "", *items, "", worksheet, "", ""])


def _page(name: str, views: Iterator[PageView], above: str, below: str) -> str:
    others = (
        f'<a class="{"current" if other == name else ""}" href="{other}.html">{title}</a>'
        for other, (title, _) in PAGES.items()
    )
    menu = f'<nav><a href="../index.html"><b>pkm-explore</b></a>{"".join(others)}</nav>'
    return clickable_page(f"{PAGES[name][0]} · pkm-explore", views, menu + above, below)


def tokens_page(model: pkm.Model, texts: list[str]) -> str:
    slots = model.slots()
    by_text = [list(token_views(model, slots, model.tokenizer.split(text))) for text in texts]

    def views() -> Iterator[PageView]:
        for current, own in enumerate(by_text):
            choices = (
                link(f"Text {number + 1}", "current" if number == current else "", text=number, **others[0].chosen)
                for number, others in enumerate(by_text)
            )
            menu = f'<nav class="texts">{"".join(choices)}</nav>'
            yield from (PageView({"text": current, **chosen}, menu + html) for chosen, html in own)

    below = reading_guide(slots, listing_order(model, slots)) + about_model(model)
    return _page(model.name, views(), introduction(model.name, slots), below)


def lookup_page(model: pkm.Model) -> str:
    config = model.config()
    lead = (
        f"The model {model.name} has a memory of {config.slots:,} slots, each a learned vector. It is searched by "
        f"{config.heads} heads. Each finds its best {config.k} slots for a token without scoring them all. "
        "Choose a token, and press Next to follow one head's search."
    )
    return _page("lookup", _lookups(model), f"<h1>One lookup, step by step</h1>{note(lead, '')}", note(MADE_WITH))


def _lookups(model: pkm.Model) -> Iterator[PageView]:
    trace, heads = model.trace(LOOKUP_TEXT), model.config().heads
    opening = trace.tokens.index(LOOKUP_WORD)
    first_head = finding_head(trace, opening, trace.strongest(opening)[0][0])
    for token in dict.fromkeys([opening, *range(len(trace.tokens))]):
        strip = reading_strip(trace, token, len(trace.tokens)).html
        for head in dict.fromkeys([first_head, *range(heads)]):
            steps = model.lookup(LOOKUP_TEXT, token, head)
            pictures = lookup_pictures(steps, model.slots().labels(steps.slots.tolist()))
            for step in range(len(pictures)):
                panel = lookup_panel(steps, pictures, step, head_switch(trace.tokens[token], head, heads))
                yield PageView({"token": token, "head": head, "step": step}, strip + panel)


def facts_page(model: pkm.Model, questions: dict[str, str]) -> str:
    lead = (
        f"The language model {model.name} has {len(model.layers)} memories of {model.config().slots:,} slots, each a "
        "vector. It learned its facts in training. Its twin was trained on the same text, but has no memories. Choose "
        "a question, see which slots its answer rests on, and then change them."
    )
    views = (view for prompt in questions for view in _question_views(model, prompt, questions))
    return _page("facts", views, f"<h1>Where is a fact kept?</h1>{note(lead, '')}", about_model(model))


def _question_views(original: pkm.Model, prompt: str, questions: dict[str, str]) -> Iterator[PageView]:
    layer, taught = original.layers[0], questions[prompt]
    unedited = answered(original, original, layer, prompt)
    checks = checks_for(original.slots(), original.slots(), unedited.report)
    before = answers_to(original.slots(), checks)
    models = {None: original, "teach": original.teach(prompt, taught)}
    if unedited.source.slots:
        models["silence"] = original.silence(unedited.source.slots)
    asking = (link(other, "current" if other == prompt else "", ask=other, edit=None) for other in questions)
    menu = heading("1. Choose a question") + f'<nav class="listed">{"".join(asking)}</nav>'
    for edit, model in models.items():
        report, source, twin = answered(model, original, layer, prompt)
        cards = answer_cards(report, source, f"Memory {layer} silenced", twin)
        slots = learned_source(report, source, {own: model.slots(own) for own in model.layers})
        answer = f"<h3>{escape(prompt)} <small>{STATES[edit]}</small></h3>{cards}{slots}"
        table = check_table(checks, before, answers_to(model.slots(), checks))
        changing = _controls(len(unedited.source.slots), taught, edit) + table
        html = side_by_side(menu, answer, changing, widths="minmax(0, 22fr) minmax(0, 40fr) minmax(0, 38fr)")
        yield PageView({"ask": prompt, "edit": edit}, f'<div class="facts">{html}</div>')


def _controls(slots: int, taught: str, edit: str | None) -> str:
    labels = {"silence": silence_label(slots) if slots else "No slots to silence"}
    labels["teach"] = f"Teach “{taught.strip()}”"
    buttons = [link(label, "button current" if name == edit else "button", edit=name) for name, label in labels.items()]
    about = (
        "To silence a slot is to set its vector to zero, and to teach is to rewrite it. Each edit starts from the "
        "unedited model. The table asks related questions, and orange marks the answers that the edit changed. "
        "A cross marks one that differs from the stored answer."
    )
    title = heading("3. Silence it, or teach another answer")
    return title + links(*buttons, link("Undo", "button", edit=None)) + note(about)
