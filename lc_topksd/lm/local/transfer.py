"""Copies between the host and a device that do not make the host wait for the device's queued work."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from lc_topksd.arrays import Floats, Ints


def upload_indices(arrays: Sequence[Ints], device: torch.device) -> list[torch.Tensor]:
    """Return each array as an int64 tensor on `device`, in one copy."""
    packed = torch.from_numpy(np.concatenate([array.ravel() for array in arrays], dtype=np.int64))
    if device.type == "cuda":  # Only a copy from pinned memory is asynchronous.
        packed = packed.pin_memory().to(device, non_blocking=True)
    parts = packed.to(device).split([array.size for array in arrays])
    return [part.view(array.shape) for part, array in zip(parts, arrays, strict=True)]


def start_download(tensor: torch.Tensor) -> Callable[[], Floats]:
    """Queue a copy of `tensor` to the host. Return a function that waits for it, but not for later work."""
    if not tensor.is_cuda:
        return tensor.cpu().numpy
    copied = tensor.to("cpu", non_blocking=True)
    finished = torch.cuda.Event(blocking=True)
    finished.record(torch.cuda.current_stream(tensor.device))

    def wait_for_copy() -> Floats:
        finished.synchronize()
        return copied.numpy()

    return wait_for_copy
