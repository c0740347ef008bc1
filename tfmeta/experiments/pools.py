"""Many runs at once: in this machine's processes, or on Ray."""

import contextlib
import logging
import multiprocessing
import os
import signal
import socket
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from pathlib import Path
from unittest import mock

import loky
from tqdm import tqdm

from tfmeta import process
from tfmeta.errors import InputError, MissingExtraError

Work = Callable[[], str]  # returns its outcome, in a few words
Submit = Callable[[Work], Future]
# A local Ray listens on loopback only, and reports nothing. Even with reporting off it would ask the clouds' metadata
# services where it runs, so its daemons get a proxy to which no request can be made.
PRIVATE_RAY = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
PRIVATE_RAY |= {"http_proxy": "http://", "https_proxy": "http://", "no_proxy": "127.0.0.1,localhost"}
_SECONDS_TO_CONNECT, _SECONDS_TO_SAVE = 10, 60
_log = logging.getLogger(__name__)


def run_all(works: Mapping[str, Work], workers: int | None, ray: str | None) -> tuple[dict[str, str], dict[str, str]]:
    """By name, the outcome of each work that succeeded, and the cause of each failure. One stops no other."""
    outcomes, failures = {}, {}
    with _on_ray(ray, workers) if ray else _in_processes(workers or 1) as submit:
        futures = {submit(work): name for name, work in works.items()}
        for count, future in enumerate(as_completed(futures), 1):
            name = futures[future]
            try:
                outcomes[name] = future.result()
            except Exception as error:
                failures[name] = str(getattr(error, "cause", error)).strip().partition("\n")[0] or repr(error)
            _log.info("[%d/%d] %s: %s", count, len(works), name, outcomes.get(name, "failed"))
    return outcomes, failures


def raise_failures(failures: Mapping[str, str], total: int) -> None:
    if failures:
        lines = [f"{name}: {cause}" for name, cause in failures.items()]
        raise InputError("\n".join([f"{len(failures)} of {total} runs failed.", *lines]))


@contextlib.contextmanager
def _in_processes(workers: int) -> Iterator[Submit]:
    """Each process has a pool to itself, because one that is killed breaks its whole pool."""
    # loky replaces a process whose memory has grown, and TensorFlow never frees what it has compiled.
    warnings.filterwarnings("ignore", "A worker stopped")
    pools: dict[int, loky.ProcessPoolExecutor] = {}
    threads = max(1, loky.cpu_count() // workers)

    def run(work: Work) -> str:
        if (own := threading.get_ident()) not in pools:
            pools[own] = loky.ProcessPoolExecutor(1, initializer=_start_process, initargs=(threads,))
        try:
            return pools[own].submit(work).result()
        except loky.BrokenProcessPool:
            del pools[own]
            raise InputError("Its process was killed, perhaps for lack of memory.") from None

    with ThreadPoolExecutor(workers) as queue:
        try:
            yield lambda work: queue.submit(run, work)
        except BaseException:
            queue.shutdown(wait=False, cancel_futures=True)
            for child in multiprocessing.active_children():
                child.terminate()  # a run saves first
            raise
    for pool in pools.values():
        pool.shutdown(kill_workers=True)


def _start_process(threads: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent passes it on
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which an ended process would leak
    process.tune(threads)


@contextlib.contextmanager
def _on_ray(address: str, workers: int | None) -> Iterator[Submit]:
    is_local = address == "local"
    replaced = {name: os.environ.get(name, os.environ.get(name.upper(), "")) for name in PRIVATE_RAY if is_local}
    with mock.patch.dict(os.environ, PRIVATE_RAY if is_local else {"RAY_USAGE_STATS_ENABLED": "0"}):
        try:
            import ray
        except ImportError as error:
            raise MissingExtraError("--ray", "ray") from error
        try:
            if ":" in address and "://" not in address:  # Ray itself would try for many minutes
                host, _, port = address.rpartition(":")
                socket.create_connection((host, int(port)), _SECONDS_TO_CONNECT).close()
            ray.init(address, logging_level=logging.ERROR, **({"include_dashboard": False} if is_local else {}))
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot reach a Ray cluster at {address}. Give HOST:PORT, auto or local.") from error
    cores = min(int(node["Resources"]["CPU"]) for node in ray.nodes() if "CPU" in node["Resources"])
    threads = max(1, cores // (workers or cores))
    task = ray.remote(num_cpus=threads, num_gpus=int("GPU" in ray.cluster_resources()), max_calls=1)(_ray_task)
    references = []

    def submit(work: Work) -> Future:
        references.append(task.remote(work, threads, Path.cwd(), replaced))
        return references[-1].future()

    try:
        yield submit
    finally:
        for reference in references:
            ray.cancel(reference)  # a run saves first
        ray.wait(references, num_returns=len(references), timeout=_SECONDS_TO_SAVE)
        ray.shutdown()


def _ray_task(work: Work, threads: int, folder: Path, environment: Mapping[str, str]) -> str:
    if not folder.is_dir():
        raise InputError(f"A node of the cluster has no folder {folder}. Start from one that all nodes share.")
    os.chdir(folder)
    os.environ.update(environment)
    process.tune(threads)
    return work()
