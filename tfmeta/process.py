"""Process-wide tuning. Commands call it; importing the library changes nothing."""

import contextlib
import ctypes
import os
import platform
import signal
import sys
import threading
from collections.abc import Iterator

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def tune(threads: int = 0) -> None:
    """Call before TensorFlow loads. What the user set in the environment stays. 0 threads means all cores."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # TensorFlow leaves it off on some AMD processors
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy works on one image in each of our own threads
    if threads:
        os.environ["TF_NUM_INTRAOP_THREADS"] = os.environ["TF_NUM_INTEROP_THREADS"] = str(threads)
    user_chose = {"MALLOC_MMAP_MAX_", "MALLOC_TRIM_THRESHOLD_", "GLIBC_TUNABLES"} & os.environ.keys()
    if platform.libc_ver()[0] == "glibc" and not user_chose:
        # Keep freed memory in the heap. Otherwise every large tensor is page-faulted in again on every step.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def load_tensorflow() -> None:
    """Imports TensorFlow. Its libraries log as they load, before they read the log level."""
    if "tensorflow" not in sys.modules and os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "3":
        with _silenced_stderr():
            import tensorflow as tf

            tf.config.list_physical_devices()
            tf.get_logger().setLevel("ERROR")


@contextlib.contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Holds Ctrl-C and SIGTERM back until the block ends, and lists them meanwhile. A second Ctrl-C is not held."""
    held: list[int] = []

    def hold(number: int, _: object) -> None:
        if number == signal.SIGINT and number in held:
            raise KeyboardInterrupt
        held.append(number)

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {n: signal.signal(n, hold) for n in numbers if signal.getsignal(n) not in (None, signal.SIG_IGN)}
    try:
        yield held
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        if held:
            signal.raise_signal(held[0])


@contextlib.contextmanager
def _silenced_stderr() -> Iterator[None]:
    sys.stderr.flush()
    with open(os.devnull, "w") as nowhere, os.fdopen(os.dup(2), "w") as original:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original.fileno(), 2)
