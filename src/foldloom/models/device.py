"""GPU detection that does not import the model's library, which takes seconds."""

import ctypes
import functools
import importlib.util
import mmap
import re
import sys
from pathlib import Path
from typing import Literal

from pydantic import Field, field_validator

from foldloom.errors import UsageError
from foldloom.models.base import Model
from foldloom.spec.schema import ProblemType


class GpuCapableModel(Model):
    """A model that the first of its `libraries` can train on a GPU. It predicts on the CPU."""

    device: Literal["auto", "cpu", "cuda"] = Field("auto", validate_default=True)

    @field_validator("device")
    @classmethod
    def _resolve_device(cls, device: str) -> str:
        # Resolved during validation, so that the cache key names the device that is used.
        if device != "auto":
            return device
        return "cpu" if get_gpu_unavailable_reason(cls.libraries[0]) else "cuda"

    def check_labels(self, task: ProblemType, min_label: float) -> None:
        """Check `task` and `min_label` as `Model` does, and that `device` is available."""
        super().check_labels(task, min_label)
        self.check_device_available()

    def check_device_available(self) -> None:
        """Raise `UsageError` if `device` is cuda and no GPU is usable.

        Only training calls this: a saved model with `device: cuda` predicts on any machine.
        """
        if self.device != "cuda":
            return
        if reason := get_gpu_unavailable_reason(self.libraries[0]):
            raise UsageError(
                f'"device" is cuda, but {reason}. Choose auto or cpu instead.', token="device"
            )


def get_gpu_unavailable_reason(library: str) -> str | None:
    """Return why `library` cannot train on a GPU, or None if it can."""
    if not get_gpu_count():
        return "this machine has no NVIDIA GPU that can be used"
    if not is_built_with_cuda(library):
        return f"the installed {library} was built without CUDA"
    return None


@functools.cache
def get_gpu_count() -> int:
    """Return the CUDA driver's device count, which respects CUDA_VISIBLE_DEVICES."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int()
    failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return 0 if failed else count.value


@functools.cache
def is_built_with_cuda(library: str) -> bool:
    """Return whether the installed files of `library` have CUDA support."""
    module_spec = importlib.util.find_spec(library)
    if module_spec is None or module_spec.origin is None:
        return False
    package_directory = Path(module_spec.origin).parent
    if library == "torch":
        return bool(
            re.search(r"^cuda\b.*= *['\"]", (package_directory / "version.py").read_text(), re.M)
        )
    for directory in (
        package_directory / "lib",
        Path(sys.prefix, "lib"),
    ):  # pip's layout, then conda's
        for path in directory.glob(f"*{library}.*"):
            with (
                path.open("rb") as file,
                mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
            ):
                return content.rfind(b".nv_fatb") >= 0  # the section that holds GPU code
    return False
