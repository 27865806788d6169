"""Label-aware few-shot example selection for LangChain.

Names are imported on first use, so that the scorer and the ranking load without Chroma or LangChain.
"""

import importlib
from typing import TYPE_CHECKING, Any

from lc_topksd.errors import (
    EmbedderError,
    InputError,
    LabelConflictWarning,
    LanguageWarning,
    ModelError,
    PromptTooLongError,
    SourceWarning,
    StoreError,
    TopKSDError,
    UnavailableError,
)
from lc_topksd.extras import MissingExtraError

if TYPE_CHECKING:
    from lc_topksd.classifier.result import Classification
    from lc_topksd.classifier.runnable import FewShotClassifier
    from lc_topksd.embedders import MiniLMEmbeddings
    from lc_topksd.files.reading import read_examples
    from lc_topksd.lm.local.scorer import Scorer
    from lc_topksd.lm.served.scorer import ServedScorer
    from lc_topksd.methods.cone import ConE
    from lc_topksd.methods.dpp import DPP
    from lc_topksd.methods.mdl import MDL, LocalE
    from lc_topksd.selectors.base import ExampleSelector
    from lc_topksd.selectors.explanation import Explanation
    from lc_topksd.selectors.named import (
        BM25ExampleSelector,
        GuidedExampleSelector,
        RandomExampleSelector,
        RandomFixedExampleSelector,
        TopKSDExampleSelector,
        VoteKExampleSelector,
        ZeroShotExampleSelector,
    )
    from lc_topksd.store.copying import copy_store

_MODULES = {
    "BM25ExampleSelector": "selectors.named",
    "Classification": "classifier.result",
    "ConE": "methods.cone",
    "DPP": "methods.dpp",
    "ExampleSelector": "selectors.base",
    "Explanation": "selectors.explanation",
    "FewShotClassifier": "classifier.runnable",
    "GuidedExampleSelector": "selectors.named",
    "LocalE": "methods.mdl",
    "MDL": "methods.mdl",
    "MiniLMEmbeddings": "embedders",
    "RandomExampleSelector": "selectors.named",
    "RandomFixedExampleSelector": "selectors.named",
    "Scorer": "lm.local.scorer",
    "ServedScorer": "lm.served.scorer",
    "TopKSDExampleSelector": "selectors.named",
    "VoteKExampleSelector": "selectors.named",
    "ZeroShotExampleSelector": "selectors.named",
    "copy_store": "store.copying",
    "read_examples": "files.reading",
}

__all__ = [
    "DPP",
    "MDL",
    "BM25ExampleSelector",
    "Classification",
    "ConE",
    "EmbedderError",
    "ExampleSelector",
    "Explanation",
    "FewShotClassifier",
    "GuidedExampleSelector",
    "InputError",
    "LabelConflictWarning",
    "LanguageWarning",
    "LocalE",
    "MiniLMEmbeddings",
    "MissingExtraError",
    "ModelError",
    "PromptTooLongError",
    "RandomExampleSelector",
    "RandomFixedExampleSelector",
    "Scorer",
    "ServedScorer",
    "SourceWarning",
    "StoreError",
    "TopKSDError",
    "TopKSDExampleSelector",
    "UnavailableError",
    "VoteKExampleSelector",
    "ZeroShotExampleSelector",
    "copy_store",
    "read_examples",
]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        from importlib.metadata import version

        return version("lc-topksd")
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
