"""Starts onnxruntime in a way that is safe for a host that forks."""

import contextlib
import ctypes
import functools
import importlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lc_topksd.errors import EmbedderError
from lc_topksd.forking import is_forked

_NO_TELEMETRY = "ORT_DISABLE_TELEMETRY"


@functools.cache
def is_without_telemetry() -> bool:
    """False if the host loaded onnxruntime first, with telemetry on. Forked children inherit the answer."""
    return bool(os.environ.get(_NO_TELEMETRY, "onnxruntime" not in sys.modules))


def new_session(model: Path | bytes, threads: int) -> Any:
    """Load an ONNX model, from its path or its bytes, to run on the CPU."""
    if not is_without_telemetry() and is_forked():
        raise EmbedderError(f"onnxruntime was loaded before this process was forked. Set {_NO_TELEMETRY}=1.")
    with _onnxruntime() as onnxruntime:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.force_spinning_stop", "1")
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    # Freeing a session joins its threads. A forked child has none of them, and would hang when it exits.
    # This extra reference keeps Python from freeing the session even then.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))
    return session


@contextlib.contextmanager
def _onnxruntime() -> Iterator[Any]:
    """Import onnxruntime with its telemetry off, since the thread that uploads it hangs a forked child.

    Only an environment variable keeps that thread from starting. onnxruntime reads it once, while it starts
    up, so it is set just for that long and `os.environ` never holds it.
    """
    with contextlib.ExitStack() as restore:
        if "onnxruntime" not in sys.modules and _NO_TELEMETRY not in os.environ:
            os.putenv(_NO_TELEMETRY, "1")
            restore.callback(os.unsetenv, _NO_TELEMETRY)
        yield importlib.import_module("onnxruntime")
