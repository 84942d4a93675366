"""Live state probabilities from noisy sensor streams."""

from importlib import import_module
from typing import TYPE_CHECKING

from streamhmm.common.errors import UserError

if TYPE_CHECKING:
    from streamhmm.hmm.filter import Filter, Step
    from streamhmm.hmm.model import Model
    from streamhmm.learn.decoding import decode
    from streamhmm.learn.evaluation import evaluate
    from streamhmm.learn.fitting import fit

__all__ = ["Filter", "Model", "Step", "UserError", "decode", "evaluate", "fit"]

_MODULE_BY_EXPORT = {
    "Filter": "hmm.filter",
    "Step": "hmm.filter",
    "Model": "hmm.model",
    "decode": "learn.decoding",
    "evaluate": "learn.evaluation",
    "fit": "learn.fitting",
}


def __getattr__(name: str) -> object:
    # Exports are imported lazily, because importing numba would slow down `streamhmm --help`.
    if name not in _MODULE_BY_EXPORT:
        raise AttributeError(f"module 'streamhmm' has no attribute {name!r}")
    return getattr(import_module(f"streamhmm.{_MODULE_BY_EXPORT[name]}"), name)
