"""Where a deadline may raise, checked on this Python's own bytecode."""

import random
import runpy
import sys
import textwrap

import pytest
from support import ROOT

FILE = ROOT / "bridge/ndbridge/python/internal/calls/safe_points.py"
safe_points = runpy.run_path(str(FILE))

# In each, BODY stands for more of them. `held` counts what has not been given back.
FORMS = [
    "for _ in range(2):\n BODY",
    "for _ in range(2):\n if again():\n  continue\n BODY",
    "while again():\n BODY",
    "while True:\n BODY\n if not again():\n  break",
    "while again() and take():\n try:\n  BODY\n finally:\n  give()",
    "take()\ntry:\n BODY\nfinally:\n give()",
    "take()\ntry:\n again()\nfinally:\n BODY\n give()",
    "take()\ntry:\n fail()\nexcept KeyError:\n BODY\n give()",
    "take()\ntry:\n fail()\nexcept KeyError:\n pass\ntry:\n BODY\nfinally:\n give()",
    "try:\n BODY\nexcept KeyError:\n pass",
    "with Guard():\n BODY",
    "while again():\n take()\n try: again()\n finally: give()\n BODY",
    "while True:\n try: fail()\n except KeyError: pass\n BODY\n if again(): break",
    "BODY\n[again() for _ in range(2)]",
]


def statement(rng, depth):
    if depth == 0:
        return "again()"
    lines = []
    for line in rng.choice(FORMS).split("\n"):
        margin, found, _ = line.partition("BODY")
        lines.append(
            textwrap.indent(statement(rng, depth - 1), margin) if found else line
        )
    return "\n".join(lines)


class Stop(BaseException):
    pass


def run(code, stop_at):
    """Raises at the point of that number. Returns how many came, and what is held."""
    state = {"held": 0, "points": 0}
    turns = random.Random(0)

    def change(name, step):
        state[name] += step
        return True

    class Guard:
        def __enter__(self):
            change("held", 1)

        def __exit__(self, *error):
            change("held", -1)

    names = {
        "__name__": "job",
        "Guard": Guard,
        "take": lambda: change("held", 1),
        "give": lambda: change("held", -1),
        "again": lambda: turns.random() < 0.55,
        "fail": lambda: {}[0],
    }
    exec(code, names)
    job = names["job"].__code__
    points = safe_points["points_of"](job)

    def reached(_, offset):
        if (
            offset in points.loops
            and change("points", 1)
            and state["points"] == stop_at
        ):
            raise Stop

    def trace(frame, event, _):
        frame.f_trace_opcodes = True
        if event == "opcode":
            reached(job, frame.f_lasti)
        return trace if frame.f_code is job else None

    if monitoring := getattr(sys, "monitoring", None):
        tool = next(n for n in range(6) if monitoring.get_tool(n) is None)
        monitoring.use_tool_id(tool, "test")
        monitoring.register_callback(tool, monitoring.events.INSTRUCTION, reached)
        monitoring.set_local_events(tool, job, monitoring.events.INSTRUCTION)
    else:
        sys.settrace(trace)
    try:
        names["job"]()
    except Stop:
        pass
    finally:
        monitoring.free_tool_id(tool) if monitoring else sys.settrace(None)
    return state["points"], state["held"]


@pytest.mark.parametrize("seed", range(4))
def test_an_exception_at_any_point_leaves_nothing_held(seed):
    rng = random.Random(seed)
    for _ in range(100):
        body = textwrap.indent(statement(rng, 3), "  ")
        source = f"def job():\n for _ in range(2):\n{body}"
        code = compile(source, "job.py", "exec")
        count, held = run(code, stop_at=0)
        assert count >= 1, source
        assert held == 0, source
        for stop_at in range(1, min(count, 30) + 1):
            assert run(code, stop_at)[1] == 0, source


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("loop", ["while True:", "while again():", "for _ in again():"])
def test_every_loop_has_a_point(loop, form):
    body = textwrap.indent(form.replace("BODY", "again()"), "  ")
    names = {}
    exec(f"def job():\n {loop}\n{body}", names)
    assert safe_points["points_of"](names["job"].__code__).loops
