"""One visitor who clicks through every page and tab of the app in a browser."""

from itertools import product

from playwright.async_api import Locator, Page, expect

import pkm_explore as pkm
from experiments.beds.app_class import PLACES, WORDS, made_up_text

TEXT_TOKENS = 100
NAME_STARTS = ["Zor", "Quel", "Bram", "Tavi", "Orlo", "Vesp", "Drak", "Pelu", "Yarro", "Kest"]
NAME_ENDS = ["via", "dor", "nesia", "mark", "gard", "thia", "wen", "rune", "lund", "mere"]
# Each part of a page lies in a shadow root. A change counts at the frame that shows it.
CLOCK = """
window.clock = {pressed: 0, heard: 0, drawn: 0};
const observer = new MutationObserver(() => requestAnimationFrame(() => (clock.drawn = performance.now())));
const attach = Element.prototype.attachShadow;
Element.prototype.attachShadow = function (options) {
    const root = attach.call(this, options);
    observer.observe(root, {subtree: true, childList: true, characterData: true, attributes: true});
    return root;
};
window.WebSocket = class extends WebSocket {
    constructor(...given) {
        super(...given);
        this.addEventListener("message", () => (clock.heard = performance.now()));
    }
};
addEventListener("pointerdown", (press) => (clock.pressed = press.timeStamp), true);
"""
SETTLED = """() => clock.heard > clock.pressed
    && performance.now() - Math.max(clock.heard, clock.drawn) > 100
    && document.querySelector("[data-test-script-state=notRunning]")"""


class Clicker:
    def __init__(self, page: Page, model: pkm.Model, tries: int) -> None:
        """The page must have been given CLOCK before it was opened."""
        self.page, self.model, self.tries = page, model, range(tries)
        self.slowest: dict[str, float] = {}
        """For each kind of click, the seconds from the press of the mouse button until the page's last change."""
        self._tokens_clicked = 0

    async def browse(self) -> None:
        """Every click but those that teach."""
        await self._tour()
        await self._tokens()
        await self._lookup()
        await self._slots()
        await self._edit()
        await self._model()
        await self._facts()

    async def teach(self) -> None:
        if self.model.facts:
            await self._open("Facts")
            await self.page.get_by_label("A new answer").fill("Madrid")
            await self._click("Teach on Facts", self._button("Teach"))
            await self._click("Forget on Facts", self._button("Forget"))
            await self._click("Facts: Silence, Undo or Remove", self._button("Remove"))
        await self._open("Edit")
        await self._click("Edit: change the tab", self._link("Teach a fact"))
        await self._click("Teach on Edit", self._button("Teach"), until=self.page.get_by_text("now goes on"))

    async def upload(self, rows: int) -> str:
        """Learn a table of made-up facts, and return what the page says of it."""
        names = [f"{start}{end}" for end, start in product(NAME_ENDS, NAME_STARTS)]
        lines = [
            f"The capital of {name} is,{NAME_STARTS[number * 7 // 3 % 10]}ton,{name}"
            for number, name in enumerate(names)
        ]
        table = "\r\n".join(["prompt,answer,subject", *lines[:rows]]).encode()
        await self._open("Facts")
        await self._link("Teach it facts of your own").click()
        await self.page.get_by_label("A table").set_input_files(
            {"name": "own.csv", "mimeType": "text/csv", "buffer": table}
        )
        outcome = self.page.get_by_role("alert")
        await self._click(f"Learn a table of {rows} rows", self._button("Learn these facts"), until=outcome)
        return await outcome.inner_text()

    async def settle(self) -> None:
        await self.page.wait_for_function(SETTLED, polling=50)  # to ask at every frame would take time from the server

    async def _tour(self) -> None:
        await self._click("The tour: a step", self.page.get_by_role("link", name="Next: "))

    async def _tokens(self) -> None:
        for seed in self.tries:
            await self.page.get_by_label("Text", exact=True).fill(made_up_text(self.model, seed, TEXT_TOKENS))
            await self._click("Tokens: a new text", self._button("Trace"))
        await self._click_tokens("Tokens: a token")
        memories = self.page.locator(".st-key-panel g[tabindex]")  # from the top, so the first comes last
        for number in range(len(self.model.layers)) if self.model.layers[1:] else ():
            await self._click("Tokens: a memory", memories.nth(number))
        await self._click("Tokens: a slot", self.page.locator(".st-key-panel .slot").first)
        await self._click("Tokens: a slot", self._link("Close").first)
        await self._click_and_tokens("Tokens: list by effect", self._link("effect"))
        await self._click("Tokens: a token", self._link("weight"))
        for tab in (await self.page.locator(".st-key-tabs a").all_inner_texts())[1:]:
            await self._click_and_tokens(f"Tokens: “{tab}”", self._link(tab))

    async def _lookup(self) -> None:
        await self._open("Lookup")
        await self._click_tokens("Lookup: a token")
        await self._click("Lookup: a step or a head", self._link("Next ›"))
        await self._click("Lookup: a step or a head", self.page.locator(".st-key-lookup nav a:not(.current)").first)

    async def _slots(self) -> None:
        await self._open("Slots")
        await self._click("Slots: the map", self.page.locator(".st-key-map text.halo").first)
        await self._click("Slots: the map", self._link("Zoom out"))
        await self._click("Slots: search", self._link("Search"))
        await self.page.get_by_label("A word").fill(PLACES[0])
        await self._click("Slots: search", self._button("Search"))
        await self._click("Slots: a slot", self.page.locator(".st-key-slot-figures .slot").first)
        await self._click("Slots: the table", self._link("Table"))
        await self._click("Slots: the table", self._link("peak"))
        await self._click("Slots: study a behaviour", self._link("Study a behaviour"))
        await self.page.get_by_label("A rival answer").fill(PLACES[0])
        await self._click("Slots: study a behaviour", self._button("Study"))
        await self._click("Slots: a slot", self.page.locator(".st-key-behaviour .slot").first)
        if await (find := self.page.get_by_role("button", name="Find them")).count():
            await self._click("Slots: run every fact, once", find, until=self.page.get_by_text("It is read by"))
            await self._click("Slots: a slot with its facts", self.page.locator(".st-key-behaviour .slot").nth(1))

    async def _edit(self) -> None:
        await self._open("Edit")
        await self._click_tokens("Edit: a token")
        await self._click("Edit: another preview", self._link("× 10"))
        await self._click("Edit: another preview", self.page.locator(".st-key-picker .slot").last)
        await self._click("Edit: Apply or Undo", self._button("Apply"))
        await self._click("Edit: Apply or Undo", self._button("Undo"))

    async def _model(self) -> None:
        await self._open("Model")
        for choices in (".st-key-usage nav a:not(.current)", ".film a:not(.current)"):
            if await self.page.locator(choices).count():  # a fact memory has neither
                await self._click("Model: a head or a snapshot", self.page.locator(choices).first)

    async def _facts(self) -> None:
        if not self.model.facts:
            return
        await self._open("Facts")
        await self.page.get_by_label("Question", exact=True).fill(f"Which {WORDS[0]} flows through {PLACES[0]}?")
        await self._click("Facts: a question", self._button("Ask"))
        await self.page.get_by_label("Search the facts").fill("capital")
        await self._click("Facts: search the list", self._button("Find"))
        for number in self.tries:
            await self._click("Facts: a question", self.page.locator("nav.listed a").nth(number))
        if await (slider := self.page.get_by_label("Time in training")).count():
            await self._click("Facts: the slider over training", slider)
        await self._click("Facts: the slots that facts share", self._link("Slots that facts share"))
        await self._click("Facts: change the tab", self._link("Teach it facts of your own"))
        await self._click("Facts: Silence, Undo or Remove", self.page.get_by_role("button", name="Silence the"))
        await self._click("Facts: Silence, Undo or Remove", self._button("Undo").first)

    async def _open(self, title: str) -> None:
        link = self.page.locator(".top nav").first.get_by_text(title)
        if await link.get_attribute("class") != "current":
            await self._click(f"{title}: open the page", link)

    async def _click_and_tokens(self, kind: str, target: Locator) -> None:
        await self._click(kind, target)
        await self._click_tokens(kind, self.tries[1:])

    async def _click_tokens(self, kind: str, tries: range | None = None) -> None:
        """Each time another, so that no answer is remembered, and near the text's end, where it costs most."""
        for _ in self.tries if tries is None else tries:
            self._tokens_clicked += 1
            await self._click(kind, self.page.locator(".st-key-strip .token").nth(TEXT_TOKENS - self._tokens_clicked))

    async def _click(self, kind: str, target: Locator, until: Locator | None = None) -> None:
        await target.click()
        await (self.settle() if until is None else until.wait_for())
        milliseconds = await self.page.evaluate(
            "new Promise(requestAnimationFrame).then(() => clock.drawn - clock.pressed)"
        )
        self.slowest[kind] = max(milliseconds / 1000, self.slowest.get(kind, 0))
        await self.settle()
        await expect(self.page.locator(".st-key-messages .alert, [data-testid=stException]")).to_have_count(0)

    def _link(self, name: str) -> Locator:
        return self.page.get_by_role("link", name=name, exact=True)

    def _button(self, name: str) -> Locator:
        return self.page.get_by_role("button", name=name, exact=True)
