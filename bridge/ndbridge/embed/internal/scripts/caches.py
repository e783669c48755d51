"""Makes libraries forget what they have cached about scripts' modules.

None of them has a public way to, so this uses private names. If one is missing,
nothing is done, and a test shows the effect.
"""

import sys
import typing
from collections.abc import Iterable
from typing import Any


def forget_names() -> None:
    """For when a module's name comes to mean another module."""
    # torch.compile looks up a function's globals by the name of its module.
    dynamo = sys.modules.get("torch._dynamo.symbolic_convert")
    getattr(getattr(dynamo, "_import_module", None), "cache_clear", int)()
    # joblib keeps its processes, with the modules and the path that they have. The
    # old ones end when their work is done.
    for name in ("joblib.externals.loky.reusable_executor", "loky.reusable_executor"):
        loky: Any = sys.modules.get(name)
        if hasattr(loky, "_executor"):
            loky._executor = None


def forget_modules(modules: Iterable[Any]) -> None:
    """typing keeps the classes in hints such as Optional[Model], and overloads."""
    for clear in getattr(typing, "_cleanups", ()):
        clear()
    registry = getattr(typing, "_overload_registry", {})
    for module in modules:
        name = getattr(module, "__name__", "")
        for function, lines in registry.get(name, {}).copy().items():
            for line, overload in lines.copy().items():
                if getattr(overload, "__globals__", None) is vars(module):
                    del lines[line]
            if not lines:
                del registry[name][function]
        if not registry.get(name, True):
            del registry[name]
