"""The loop that every thread runs over a list of launches, in compiled code.

Each thread takes tasks from a queue of its own, so that it meets the same pixels from layer to layer, and then from
the others'. No thread is needed: one alone does it all. A thread that returns early may just enter the loop again.
"""

from __future__ import annotations

from nn.engine.codegen.compiler import Linked, kernel
from nn.engine.codegen.language import Status, Value, Variable, clock, leave, loop, repeating, share, spin, when
from nn.engine.codegen.memory import Strided

WORDS = 8
"""Each counter has a cache line. For each launch there is one for the tasks that are done, and one for each queue."""
ENDED = 1
"""The word after the count of tasks that are done holds the time of the last."""

_CYCLES_AT_A_TIME = 100_000_000  # before Python looks for Ctrl-C
_MOST_SPINS = 1 << 14  # about half a millisecond, since the thread that is awaited may need this very core


@kernel
def run_launches(thread: Value, launches: Strided, counters: Strided, state: Strided) -> None:
    """A row of `launches` is the code, the record, the first task, the number of tasks and the cycles of one.

    `state` holds the status of the first kernel that failed, and then the time of the start.
    """
    queues, budget = counters.shape[1] - 1, Variable(_CYCLES_AT_A_TIME)
    with when(thread.equals(0) & state[ENDED].equals(0)):
        state.pointer[ENDED] = clock()

    def leave_if_failed() -> None:
        status = state.pointer.peek()
        with when(status.differs(0)):
            leave(status)

    def work_through(launch: Value, queue: Value) -> None:
        code, record, first, tasks, cycles = (launches[launch, field] for field in range(5))
        done, taken = counters.at(launch, 0).pointer, counters.at(launch, 1 + queue).pointer
        start, stop = share(tasks, queues, queue)
        task = Variable(start + taken.update("add", 1))
        with repeating(lambda: task.value < stop):
            status = Linked(code, record)(first + task.value)
            with when(status.differs(0)):
                state.pointer.update("or", status)
            leave_if_failed()
            with when(done.update("add", 1).equals(tasks - 1)):
                done[ENDED] = clock()
            budget.value -= cycles
            with when(budget.value < 0):
                leave(Status.PAUSED)
            task.value = start + taken.update("add", 1)

    def is_pending(launch: Value) -> Value:
        return counters.at(launch, 0).pointer.peek() < launches[launch, 3]

    for launch in loop(launches.shape[0]):
        for turn in loop(queues):
            with when(is_pending(launch)):
                work_through(launch, (thread + turn) % queues)
        spins = Variable(0)
        with repeating(lambda: is_pending(launch)):  # noqa: B023
            spin()
            leave_if_failed()
            spins.value += 1
            with when(spins.value > _MOST_SPINS):
                leave(Status.WAITING)
