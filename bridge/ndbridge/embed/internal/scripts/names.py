"""The keys and values that scripts' modules have in `sys.modules`."""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Callable, Container
from contextlib import suppress
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any, ClassVar, cast

PREFIX = "ndbridge_folder_"  # How a private package begins. Pickles store it.


def split(name: str) -> tuple[str, str]:
    """The private package in a module's name, or "", and the plain name."""
    package, _, rest = name.partition(".")
    return (package, rest) if package.startswith(PREFIX) else ("", str(name))


def top_of(name: str) -> str:
    return name.partition(".")[0]


class PlainOnly(str):
    """Looks up the plain key of its spelling, and never a `Name`."""


class Name(str):
    """A key for a module of version `number`, or for an installed one if that is 0.

    A dict compares the keys that have the same hash, so `sys.modules` can hold
    several of one spelling, and each thread finds the one that it means.
    """

    # Gives the number that this thread means, from a package and a top-level name.
    meant: ClassVar[Callable[[str, str], int]]
    number: int
    package: str
    top: str
    stand_in: Any = None  # A WeakModule, once its version is retired.
    hidden_from = 0  # A thread, for which it equals no plain name.

    def __new__(cls, text: str, number: int = 0) -> Name:
        self = super().__new__(cls, text)
        self.package, plain = split(text)
        self.number, self.top = number, top_of(plain)
        return self

    __hash__ = str.__hash__

    def __eq__(self, other: Any) -> bool:
        if str.__eq__(self, other) is not True or type(other) is PlainOnly:
            return False
        if type(other) is type(self):
            return bool(self.number == other.number)
        if self.hidden_from and self.hidden_from == threading.get_ident():
            return False
        if self.number != Name.meant(self.package, self.top):
            return False
        # Its version is in use, so the lookup gets the module itself. No call follows
        # these steps, and so no other thread can undo them before the lookup ends.
        try:
            if self.stand_in is not None and sys.modules[self] is self.stand_in:
                sys.modules[self] = WeakModule.target(cast(Any, self.stand_in))
        except KeyError:
            pass
        return True

    def weaken(self) -> Any:
        """Keeps `sys.modules` from holding the module, which it returns, if any."""
        module = sys.modules.get(self)
        if module is None or module is self.stand_in:
            return None
        if type(module).__weakrefoffset__:
            self.stand_in = WeakModule(module)
            sys.modules[self] = self.stand_in
        return module

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def set_aside(key: Name, module: Any) -> None:
    """Replaces the plain key of `module` with `key`. Other threads see no change."""
    key.hidden_from = threading.get_ident()
    sys.modules[key] = module
    key.hidden_from = 0
    sys.modules.pop(PlainOnly(key), None)


def plain_modules(tops: Container[str]) -> dict[str, Any]:
    """What `sys.modules` has under plain keys with those top-level names."""
    found = {}
    # A copy of the dict could merge a plain key with a Name that equals it.
    for name in list(sys.modules):
        if type(name) is str and top_of(name) in tops:
            with suppress(KeyError):  # Another thread has removed it.
                found[name] = sys.modules[PlainOnly(name)]
    return found


class Filing:
    """A loader through which importlib files a module under a `Name`.

    It loads the module of `spec`, unless `get` gives one that is loaded already.
    """

    def __init__(self, spec: ModuleSpec, get: Callable[[], Any] | None = None) -> None:
        self.spec, self.get = spec, get

    def under(self, key: Name) -> ModuleSpec:
        loader: Any = self
        outer = ModuleSpec(key, loader, origin=self.spec.origin)
        outer.submodule_search_locations = self.spec.submodule_search_locations
        outer.has_location = self.spec.has_location
        return outer

    def create_module(self, outer: ModuleSpec) -> Any:
        if self.get is None:
            return module_from_spec(self.spec)
        module = self.get()
        self.spec = getattr(module, "__spec__", None) or self.spec
        return module

    def exec_module(self, module: ModuleType) -> None:
        spec = self.spec
        try:
            if self.get is None and spec.loader:
                # importlib.reload has taken these from the outer spec.
                module.__name__, module.__package__ = spec.name, spec.parent
                module.__loader__ = spec.loader
                spec.loader.exec_module(module)
        finally:
            if hasattr(module, "__spec__"):
                module.__spec__ = spec

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "spec").loader, name)


class WeakModule:
    """Stands in `sys.modules` for a module of a retired version."""

    def __init__(self, module: ModuleType) -> None:
        object.__setattr__(self, "reference", weakref.ref(module))

    def target(self) -> Any:
        return object.__getattribute__(self, "reference")()

    def __getattribute__(self, name: str) -> Any:
        return getattr(WeakModule.target(self), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(WeakModule.target(self), name, value)


class PrivatePackage(ModuleType):
    """It keeps none of its modules alive, since they belong to versions."""

    def __setattr__(self, name: str, value: object) -> None:
        if name.startswith("__"):
            super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        try:
            return sys.modules[f"{self.__name__}.{name}"]
        except KeyError:
            raise AttributeError(name) from None
