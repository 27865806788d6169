"""Every stage by its name. The selectors, the harness and the CLI all look methods up here."""

import inspect
from collections.abc import Mapping
from typing import Any

from lc_topksd.errors import InputError
from lc_topksd.methods.bm25 import BM25
from lc_topksd.methods.cone import ConE
from lc_topksd.methods.dpp import DPP, Diverse
from lc_topksd.methods.guided import Guided
from lc_topksd.methods.guided_outputs import GuidedByOutputs
from lc_topksd.methods.mdl import MDL, LocalE
from lc_topksd.methods.random import FixedDraw, RandomDraw
from lc_topksd.methods.shortlist import Reranker
from lc_topksd.methods.stage import FirstStage, Stage, ZeroShot
from lc_topksd.methods.topk_sd import TopK, TopKSD
from lc_topksd.methods.votek import VoteK


class Registry[S: Stage](dict[str, type[S]]):
    """Classes of stages by name."""

    def __missing__(self, name: str) -> type[S]:
        raise InputError(
            f"{name!r} is no method. Use one of {', '.join(self)}. "
            "If it is your own, pass its class to lc_topksd.methods.register first."
        )

    def add(self, *kinds: type[S]) -> None:
        """Add classes under their names. A class that is defined again, as in a notebook, replaces itself."""
        for kind in kinds:
            known = self.get(kind.name, kind)
            if (known.__module__, known.__qualname__) != (kind.__module__, kind.__qualname__):
                raise InputError(f"The name {kind.name!r} is taken by {known.__module__}.{known.__name__}.")
            self[kind.name] = kind

    def option_names(self, name: str) -> list[str]:
        """The arguments that a stage takes."""
        return list(inspect.signature(self[name]).parameters)

    def build(self, name: str, options: Mapping[str, Any] | None = None) -> S:
        """Build a stage from its name and options. An option that it does not have is an error."""
        kind, options = self[name], options or {}
        try:
            inspect.signature(kind).bind(**options)
        except TypeError as error:
            raise InputError(f"Cannot build {name}: {error}. It takes {self.option_names(name)}.") from error
        return kind(**options)

    def build_from(self, name: str, offered: Mapping[str, Any]) -> S:
        """Build a stage from those of the offered values that it takes, such as `lam` or `seed`."""
        return self.build(name, {key: offered[key] for key in self.option_names(name) if key in offered})


FIRST_STAGES: Registry[FirstStage] = Registry()
FIRST_STAGES.add(ZeroShot, RandomDraw, FixedDraw, BM25, VoteK, TopK, TopKSD, Diverse, Guided, GuidedByOutputs)

SECOND_STAGES: Registry[Reranker] = Registry()
SECOND_STAGES.add(MDL, LocalE, ConE, DPP)


def register[S: Stage](kind: type[S]) -> type[S]:
    """Make a `FirstStage` or `Reranker` class known by its name. It also works as a class decorator."""
    if isinstance(kind, type) and issubclass(kind, FirstStage):
        FIRST_STAGES.add(kind)
    elif isinstance(kind, type) and issubclass(kind, Reranker):
        SECOND_STAGES.add(kind)
    else:
        raise InputError(f"register takes a subclass of FirstStage or Reranker, not {kind!r}.")
    return kind
