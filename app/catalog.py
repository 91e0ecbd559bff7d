"""The models on offer: the shipped ones and those given at launch. Each is loaded once and shared by all visitors."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, count
from pathlib import Path

from pkm_explore.api import Model, load
from pkm_explore.models.folder import SHIPPED, base_of

from .footprint import dismiss_workers

FIRST_MODEL = "scholar"


class Catalog:
    def __init__(self) -> None:
        self.names: list[str] = list(dict.fromkeys([FIRST_MODEL, *SHIPPED]))
        """The first is the one that the app opens on."""
        self.downloaded: dict[str, tuple[int, int]] = {}
        """For a model that is being fetched, the bytes done and in all."""
        self._models: dict[str, Future[Model]] = {}
        self._aliases: dict[str, str] = {}
        self._lock, self._loader = threading.Lock(), ThreadPoolExecutor(1)

    def offer(self, models: Sequence[str | Path | Model]) -> list[str]:
        """Load them now, so that a fault stops the launch, and return their names."""
        names: list[str] = []
        for given in models:
            model = given if isinstance(given, Model) else _loaded(given)
            model.config()  # refuses a model without a memory
            name = model.name
            if not (isinstance(given, str) and given in SHIPPED):
                taken = {*self.names, *names}
                numbered = (f"{model.name}-{number}" for number in count(2))
                name = next(free for free in chain([name], numbered) if free not in taken)
            self._models[name] = Future()
            self._models[name].set_result(model)
            self._loader.submit(_prepare_facts, model)
            if not isinstance(given, Model):
                self._aliases[str(given)] = name
            names.append(name)
        self.names = list(dict.fromkeys([*names, *self.names]))
        return names

    def when_ready(self, task: Callable[[], None]) -> None:
        """Run it in the background, after the work on the models that have been offered."""
        self._loader.submit(task)

    def name_of(self, asked: str) -> str | None:
        """What a link asks for is only ever looked up here, never opened as a path."""
        return asked if asked in self.names else self._aliases.get(asked)

    def offers(self, model: Model) -> bool:
        """Whether this is one of the shared models itself, and not a visitor's edit of one."""
        opened = (opening for opening in list(self._models.values()) if opening.done() and not opening.exception())
        return any(opening.result() is model for opening in opened)

    def open(self, name: str) -> Future[Model]:
        """Loading goes on in the background, whatever the visitor who began it does. After a failure it starts anew."""
        with self._lock:
            opening = self._models.get(name)
            if opening is None or (opening.done() and opening.exception()):
                opening = self._models[name] = self._loader.submit(self._load_shipped, name)
            return opening

    def _load_shipped(self, name: str) -> Model:
        if base := base_of(SHIPPED[name]):
            try:
                base.download(lambda done, total: self.downloaded.update({name: (done, total)}))
            finally:
                self.downloaded.pop(name, None)
        return _loaded(name)


def _loaded(name: str | Path) -> Model:
    model = load(name)
    dismiss_workers()  # the threads that load live as long as the server, and compute nothing else
    return model


def _prepare_facts(model: Model) -> None:
    """Have the look-ups of its facts built while the browser starts, and not at the first question."""
    knowledge = model.core.knowledge
    if knowledge.subjects_in_order:
        knowledge.cell_of(knowledge.firsts[0].prompt)


CATALOG = Catalog()
