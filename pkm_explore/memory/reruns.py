"""Let a norm with running statistics work under activation checkpointing.

Checkpointing saves memory by running a forward pass again during the backward pass. By then the statistics have moved
on, so the second run would choose other slots than the first, and it would count its batch twice. A norm therefore
logs the statistics that each call started from, and a second run works on a copy of those.
"""

from collections import deque
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from pkm_explore.errors import UserError

CALLS_KEPT = 64


class LoggedCall(NamedTuple):
    fingerprint: Tensor  # the sum of its queries, by which a second run finds it
    moment: int  # autograd's count of the operations before it
    statistics: list[Tensor]
    rerun_by: set[tuple[int, int]]  # the backward passes, and the steps within them, that have run it again


class StatisticsLog:
    def __init__(self) -> None:
        self.calls: deque[LoggedCall] = deque(maxlen=CALLS_KEPT)
        self.number = torch.tensor(id(self), device="cpu")
        _logs[id(self)] = self

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return StatisticsLog, ()  # a copied or pickled norm starts a log of its own

    def start(self, queries: Tensor, running: list[Tensor]) -> list[Tensor]:
        """Copies of the statistics that this call starts from, and last whether it is a first run."""
        if torch.compiler.is_compiling():
            return _start_in_compiled_code(self.number, queries.detach(), running)
        return self._start(queries.detach(), running)

    def _start(self, queries: Tensor, running: list[Tensor]) -> list[Tensor]:
        fingerprint = queries.sum(0, dtype=torch.float32)
        backward_step = torch._C._current_autograd_node()
        if backward_step is None:
            moment = torch._C._autograd._get_sequence_nr()
            call = LoggedCall(fingerprint, moment, [part.clone() for part in running], set())
            self.calls.append(call)
        else:
            call = self._first_run(fingerprint, backward_step)
        return [
            *(part.clone() for part in call.statistics),
            queries.new_full((), backward_step is None, dtype=torch.bool),
        ]

    def _first_run(self, fingerprint: Tensor, backward_step: Any) -> LoggedCall:
        alike = self._calls_like(fingerprint)
        if not alike:
            raise UserError(
                f"a memory was run during the backward pass, on an input that was not among its last {CALLS_KEPT}, so "
                'the statistics of the first run are gone: call backward() sooner, or use query_norm="layer"'
            )
        # One batch may have come several times. The step that asks for a second run was recorded just before the
        # first run if the checkpoint is of the reentrant kind, and otherwise during or after it.
        moment = backward_step._sequence_nr()
        if backward_step.name() == "CheckpointFunctionBackward":
            call = next((call for call in alike if call.moment > moment), alike[-1])
        else:
            call = next((call for call in reversed(alike) if call.moment <= moment + 1), alike[-1])
        checkpoint = torch._C._current_graph_task_id(), moment
        if len(alike) > 1 and checkpoint in call.rerun_by:
            raise UserError(
                "a memory was given the same input twice inside one checkpoint, so the two runs cannot be told apart: "
                'give each call a checkpoint of its own, or use query_norm="layer"'
            )
        call.rerun_by.add(checkpoint)
        return call

    def _calls_like(self, fingerprint: Tensor) -> list[LoggedCall]:
        calls = [call for call in list(self.calls) if call.fingerprint.device == fingerprint.device]
        if not calls or not fingerprint.isfinite().all():  # a run that has diverged is lost, whichever call this was
            return calls[-1:]
        differences = torch.stack([call.fingerprint for call in calls]) - fingerprint
        distances = differences.flatten(1).norm(dim=1).nan_to_num(torch.inf).tolist()
        # The nearest need not be at zero, as a GPU may add in another order the second time.
        nearest = min(*distances, 0.01 * fingerprint.norm().item())
        return [call for call, distance in zip(calls, distances, strict=True) if distance == nearest]


# The compiler cannot trace the log, so it gets an operation that it calls without looking inside. Such an operation
# takes only tensors, and therefore finds its log by number.

_logs: WeakValueDictionary[int, StatisticsLog] = WeakValueDictionary()


@torch.library.custom_op("pkm_explore::starting_statistics", mutates_args=(), tags=[torch.Tag.cudagraph_unsafe])
def _start_in_compiled_code(log: Tensor, queries: Tensor, running: list[Tensor]) -> list[Tensor]:
    return _logs[int(log)]._start(queries, running)


@_start_in_compiled_code.register_fake
def _shapes_of_start(log: Tensor, queries: Tensor, running: list[Tensor]) -> list[Tensor]:
    return [*(torch.empty_like(part) for part in running), queries.new_empty((), dtype=torch.bool)]
