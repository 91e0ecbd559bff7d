"""The table on Facts that shows what an edit did."""

from pkm_explore.analysis.facts.fact_checks import Check, answers_to, checks_for
from pkm_explore.analysis.facts.fact_report import FactReport, Said
from pkm_explore.api import Model
from pkm_explore.views.fact_view import check_table
from pkm_explore.views.picture import note

from ..sharing import remembered
from ..visit import Visit


def checks(visit: Visit, report: FactReport) -> tuple[Check, ...]:
    return remembered(_checks, visit.original, visit.model, visit.layer, report)


def before_and_now(visit: Visit, report: FactReport) -> str:
    asked = checks(visit, report)
    before, now = (remembered(_answers, model, visit.layer, asked) for model in (visit.original, visit.model))
    about = "Orange marks an answer that your edits have changed, and ✗ one that differs from the stored answer."
    return check_table(asked, before, now) + note(about)


def _answers(model: Model, layer: int, checks: tuple[Check, ...]) -> list[Said]:
    return answers_to(model.slots(layer), checks)


def _checks(original: Model, model: Model, layer: int, report: FactReport) -> tuple[Check, ...]:
    return checks_for(original.slots(layer), model.slots(layer), report)
