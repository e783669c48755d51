"""A script for the frame loop: turns each frame grey, and keeps the last one."""

import host
import numpy as np
import numpy.typing as npt

LUMA = np.array([0.299, 0.587, 0.114], np.float32)
snapshots: list[npt.NDArray[np.uint8]] = []


def process(frame: npt.NDArray[np.uint8], index: int) -> npt.NDArray[np.float32]:
    if index == host.frame_count() - 1:
        snapshots.append(frame)
    return frame @ LUMA
