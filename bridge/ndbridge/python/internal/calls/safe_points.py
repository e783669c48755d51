"""Interrupts Python code, but only where an exception can do no harm.

An exception between `lock.acquire()` and its `try` leaves the lock held. One at the
start of a loop's round, or of a recursive call, cannot fall into such a gap, and
code cannot run on for ever without passing one of those. They are the *points*.

No point counts in the standard library, whose state all scripts share. Nor does
one below a frame that is cleaning up, finalizing an object or importing an installed
module, since none of those could be done again.

This file is compiled into the library. interruption.cc calls it.
"""

import dis
import inspect
import sys
import weakref
from collections.abc import Callable
from types import CodeType
from typing import Any

# The code, the offset and the globals of each frame, the outermost first.
Stack = list[tuple[CodeType, int, dict[str, Any]]]

JUMPS = {*dis.hasjrel, *dis.hasjabs}
ENDS = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")
GOTOS = ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")
SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
FINALIZE = weakref.finalize.__call__.__code__


class Flow:
    """A code object's instructions, by their index."""

    def __init__(self, code: CodeType) -> None:
        bytecode: Any = dis.Bytecode(code)
        self.steps: list[Any] = list(bytecode)
        self.ops = [step.opname for step in self.steps]
        self.index = {step.offset: i for i, step in enumerate(self.steps)}
        self.handler: dict[int | None, int] = {
            self.index[offset]: self.index[entry.target]
            for entry in bytecode.exception_entries
            for offset in range(entry.start, entry.end, 2)
            if offset in self.index
        }

    def successors(self, i: int) -> list[int]:
        found = [self.handler[i]] if i in self.handler else []
        if self.steps[i].opcode in JUMPS and self.ops[i] != "END_ASYNC_FOR":
            found.append(self.index[self.steps[i].argval])
        if self.ops[i] not in ENDS + GOTOS and i + 1 < len(self.ops):
            found.append(i + 1)
        return found

    def loops(self) -> list[tuple[int, int]]:
        """Each jump that closes a loop, and its target. A handler's code lies at the
        end, so not every backward jump does."""
        found = []
        seen, path = {0}, {0: self.successors(0)}
        while path:
            i, left = next(reversed(path.items()))
            if not left:
                del path[i]
            elif (target := left.pop()) in path:
                found.append((i, target))
            elif target not in seen:
                seen.add(target)
                path[target] = self.successors(target)
        return found

    def handlers_running(self, i: int) -> int:
        """How many `except`, `finally` and `with` handlers an instruction is in."""
        count, at = 0, self.handler.get(i)
        while at is not None:
            if self.ops[at] == "PUSH_EXC_INFO":  # Its code would run, but does not yet.
                at = self.handler.get(at)
            else:
                count += "POP_EXCEPT" in self.ops[at : at + 2]
            at = self.handler.get(at)
        return count

    def first_work(self, i: int) -> int:
        """The compiler leaves the NOP of a `try` outside every handler's range."""
        while self.ops[i] in ("NOP", "NOT_TAKEN"):
            i += 1
        return i

    def point_of(self, jump: int, target: int) -> int:
        """Where to raise for a loop: at its start, unless that lies in a `try` of the
        loop's own, which might swallow the exception or run a `finally` too early."""
        start = self.first_work(target)
        inner = self.handler.get(start)
        begins_try = start != target or self.handler.get(start - 1) != inner
        if inner is None or not begins_try or self.ops[start] == "FOR_ITER":
            return start
        point = jump
        if "POP_JUMP" in "".join(self.ops[max(jump - 2, 0) : jump + 1]):
            # The test is repeated at the end, and may be `while lock.acquire():`.
            body = self.steps[start].positions.lineno or 0
            while (self.steps[point - 1].positions.lineno or body) < body:
                point -= 1
            if point == jump or not self.ops[point].startswith(("LOAD", "PUSH_NULL")):
                return start
        elif self.ops[jump] != "JUMP_BACKWARD":
            return start
        outer = self.handler.get(self.handler.get(inner))
        return point if self.handler.get(point) == outer else start


class Points:
    """Where one code object may be interrupted, and where it is cleaning up."""

    def __init__(self, code: CodeType) -> None:
        flow = Flow(code)
        places = [step.positions for step in flow.steps]
        # A `finally`, and the exit of a `with`, are compiled twice. The copy for the
        # normal path has the same place in the source as the one in the handler.
        depths: dict[Any, int] = {}
        for i, place in enumerate(places):
            if place.lineno is not None:
                depths[place] = max(depths.get(place, 0), flow.handlers_running(i))
        exits = {
            places[i] for i, op in enumerate(flow.ops) if op == "WITH_EXCEPT_START"
        }
        ends = [*list(flow.index)[1:], len(code.co_code)]
        self.cleanup = {
            offset
            for start, end, place in zip(flow.index, ends, places, strict=True)
            if depths.get(place)
            for offset in range(start, end, 2)  # With the instruction's cache.
        }
        # The start of a `with` has the place of its exit, and so is among those. But a
        # native __enter__ that fails, as in a wait for a lock, has taken nothing.
        before = [(step.opname, step.argrepr) for step in flow.steps]
        starts = [
            i
            for i, op in enumerate(flow.ops)
            if op == "BEFORE_WITH" or before[i - 1] == ("LOAD_SPECIAL", "__enter__")
        ]
        cleaning = {places[i] for i in starts if flow.handlers_running(i)}
        self.enters = {
            flow.steps[i].offset for i in starts if places[i] not in cleaning
        }

        def offsets(i: int) -> set[int]:
            found = {flow.steps[i].offset}
            while flow.ops[i - 1] == "EXTENDED_ARG":  # Some versions report these.
                found.add(flow.steps[(i := i - 1)].offset)
            return found

        self.loops: set[int] = set()
        for jump, target in flow.loops():
            start = flow.first_work(target)
            in_cleanup = depths.get(places[start], 0) > (places[start] in exits)
            # An `await` is a loop too, and may be in the middle of taking a lock.
            if not in_cleanup and flow.ops[start] != "SEND":
                self.loops |= offsets(flow.point_of(jump, target))
        self.entry: set[int] = set()
        if not code.co_flags & SUSPENDS:
            first = flow.first_work(flow.ops.index("RESUME") + 1)
            self.entry = offsets(first) if first not in flow.handler else set()


known: weakref.WeakKeyDictionary[CodeType, Points] = weakref.WeakKeyDictionary()


def points_of(code: CodeType) -> Points:
    return known.get(code) or known.setdefault(code, Points(code))


def interruptible(stack: Stack) -> tuple[list[CodeType], bool]:
    """The code of the frames that may be interrupted at their points, and whether
    the innermost frame may get an exception from a call that it has made."""
    found: list[CodeType] = []
    importing = False
    for code, offset, names in stack:
        if code.co_filename.startswith("<ndbridge"):
            continue
        module = str(names.get("__name__"))
        is_script = getattr(type(names.get("__loader__")), "runs_a_script", False)
        is_finalizer = code.co_name == "__del__" or code is FINALIZE
        if is_finalizer or (importing and code.co_name == "<module>" and not is_script):
            return found, False
        if is_script:
            importing = False
            found.append(code)
        elif code.co_filename.startswith("<frozen importlib._bootstrap"):
            importing = True
        elif not importing and module.partition(".")[0] not in sys.stdlib_module_names:
            found.append(code)
        if offset in points_of(code).cleanup:
            return found, False
    return found, not importing


def may_raise(stack: Stack) -> bool:
    """Whether the native function that the innermost frame has called may fail."""
    if stack:
        code, offset, names = stack[-1]
        if code.co_filename.startswith("<ndbridge"):
            return False  # Our own waits look at the limit, and then clean up.
        if offset in points_of(code).enters:
            stack = [*stack[:-1], (code, -1, names)]
    return interruptible(stack)[1]


class Interrupter:
    """Has Python report the instructions of the code that late calls are running."""

    def __init__(
        self, error: type[BaseException], own_stack: Callable[[bool], Stack | None]
    ) -> None:
        # own_stack(if_due) gives None unless this thread's call is late.
        self.error, self.own_stack = error, own_stack
        self.armed: dict[int, tuple[CodeType, Points]] = {}  # By the code's id.
        # On Python 3.11, a trace function in interruption.cc calls `reached` instead.
        self.monitoring: Any = getattr(sys, "monitoring", None)
        self.tool = 0
        if self.monitoring:
            events = self.monitoring.events
            free = (n for n in (4, 3, 5, 2, 1, 0) if not self.monitoring.get_tool(n))
            self.tool = next(free)
            self.monitoring.use_tool_id(self.tool, "ndbridge")
            register = self.monitoring.register_callback
            register(self.tool, events.INSTRUCTION, self.reached)
            register(self.tool, events.JUMP, self.look_around)
            register(self.tool, events.PY_START, self.look_around)

    def aim(self, stacks: list[Stack], ask_threads: bool) -> None:
        """Without a GIL, a thread can read no stack but its own, so it is asked."""
        wanted = {id(c): c for stack in stacks for c in interruptible(stack)[0]}
        for key in self.armed.copy().keys() - wanted.keys():
            self.report(self.armed.pop(key)[0], False)
        self.arm(list(wanted.values()))
        if self.monitoring:
            events = self.monitoring.events
            asking = (events.JUMP | events.PY_START) * ask_threads
            if self.monitoring.get_events(self.tool) != asking:
                self.monitoring.set_events(self.tool, asking)

    def arm(self, codes: list[CodeType]) -> None:
        for code in codes:
            if id(code) not in self.armed:
                self.armed[id(code)] = code, points_of(code)
                self.report(code, True)

    def report(self, code: CodeType, on: bool) -> None:
        if self.monitoring:
            events = self.monitoring.events.INSTRUCTION * on
            self.monitoring.set_local_events(self.tool, code, events)

    def look_around(self, *event: object) -> None:
        if stack := self.own_stack(True):
            self.arm(interruptible(stack)[0])

    def reached(self, code: CodeType, offset: int) -> Any:
        _, points = self.armed.get(id(code), (None, None))
        if points is None:
            return None
        if offset not in points.loops and offset not in points.entry:
            return self.monitoring and self.monitoring.DISABLE
        stack = self.own_stack(False) or []
        depth = sum(each is code for each, _, _ in stack)
        if depth > (offset not in points.loops):
            while stack[-1][0] is not code:
                stack.pop()
            stack[-1] = code, -1, stack[-1][2]
            found, is_safe = interruptible(stack)
            if is_safe and found and found[-1] is code:
                raise self.error
        return None
