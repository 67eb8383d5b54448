"""Runs on several processes: their strategy, how hosts find one another, and a lost rank."""

import atexit
import hashlib
import ipaddress
import itertools
import logging
import os
import re
import signal
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import psutil
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.strategies.launchers import _MultiProcessingLauncher
from torch.distributed import PrefixStore, TCPStore

# Gloo raises plain RuntimeErrors. After one wait has timed out, the others report a "pair closure".
_LOST_RANK = re.compile(r"gloo|NCCL|Connection (closed|reset)|Timed out waiting|pair closure")
_INTERFACE = "GLOO_SOCKET_IFNAME"
_PART_BYTES = 2**22  # the store refuses values of twice this size


def ddp_strategy(trial: Trainer, asked: Any, timeout: float, may_launch: bool) -> Any:
    """Returns the strategy for several ranks, given a first trainer of the same settings."""
    if sys.platform == "win32":
        raise ValueError(
            "on Windows, training runs in one process; set --trainer.devices and num_nodes to 1, "
            "or use Linux, as in WSL."
        )
    if not may_launch:
        raise ValueError(
            "this runs in one process; set --trainer.devices and num_nodes to 1, or run "
            "`dfnets fit` from a shell, without --repeats."
        )
    # The launcher's message says which process ended, before it ends the others.
    launcher_log = logging.getLogger("lightning_fabric.strategies.launchers.subprocess_script")
    launcher_log.setLevel(logging.INFO)
    if asked in ("auto", "ddp"):
        return DDPStrategy(timeout=timedelta(seconds=timeout))
    # Ranks that are spawned or forked would keep what they learn from this process.
    if type(trial.strategy) is not DDPStrategy or isinstance(
        trial.strategy.launcher, _MultiProcessingLauncher
    ):
        raise ValueError("several processes need --trainer.strategy ddp; omit the option.")
    return asked


@contextmanager
def watching_ranks(trainer: Trainer, advice: Callable[[], str] = str) -> Iterator[None]:
    """Ends the other ranks when this one fails, and says so if the cause is a lost rank."""
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        if trainer.world_size == 1:
            raise
        if trainer.strategy.launcher is not None:
            trainer.strategy.launcher.kill(signal.SIGKILL)
        if isinstance(error, torch.distributed.DistError) or _LOST_RANK.search(str(error)):
            raise RuntimeError(
                f"rank {trainer.global_rank} lost another rank, which died, or was silent or out "
                f"of reach for --rank_timeout seconds.{advice()}"
            ) from error
        raise


@contextmanager
def joining_hosts(trainer: Trainer, timeout: float) -> Iterator[None]:
    """Points gloo at the interface that reaches the other hosts, unless the user has named one.

    Gloo would listen where the host's own name resolves, which on Debian is the loopback.
    """
    if trainer.num_nodes == 1:
        yield
        return
    cluster = trainer.strategy.cluster_environment  # type: ignore[attr-defined]
    first, port = cluster.main_address, cluster.main_port
    store = _store(first, port, timeout, is_first=trainer.global_rank == 0)
    own = _address_towards(first, port)
    store.set(f"address of {trainer.node_rank}", own)
    # The first host's name may be the loopback on that host too, so it looks towards another.
    for node in range(trainer.num_nodes):
        if not _is_loopback(own):
            break
        other = store.get(f"address of {node}").decode()
        if not _is_loopback(other):
            own = _address_towards(other, port)
    os.environ[_INTERFACE] = os.environ.get(_INTERFACE) or _interface_of(own)
    yield  # with the store, whose server the ranks' own rendezvous may be sharing


def first_hosts_file(path: str, timeout: float) -> str:
    """Under torchrun, returns where this rank can read what `path` holds on the first host.

    Hosts need share no folder, and one may have an older file of that name.
    """
    if "TORCHELASTIC_RUN_ID" not in os.environ or os.environ["GROUP_WORLD_SIZE"] == "1":
        return path
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    store = _store(*address, timeout, is_first=rank == 0)
    own = _digest(Path(path))
    if rank == 0:
        store.set("digest", own)
        for other in range(1, ranks):
            if store.get(f"{other} lacks it") == b"True":
                _send(PrefixStore(f"to {other}", store), Path(path))
        return path
    wanted = store.get("digest").decode()
    store.set(f"{rank} lacks it", str(wanted not in (own, "")))
    if not wanted:
        raise FileNotFoundError(f"the first host has no file {path}; give one that it has.")
    return path if own == wanted else _receive(PrefixStore(f"to {rank}", store))


def _digest(path: Path) -> str:
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _send(store: PrefixStore, path: Path) -> None:
    with path.open("rb") as file:
        for number in itertools.count():
            store.set(f"part {number}", part := file.read(_PART_BYTES))  # type: ignore[arg-type]
            store.wait([f"has {number}"])
            store.delete_key(f"part {number}")
            if not part:
                return


def _receive(store: PrefixStore) -> str:
    with tempfile.NamedTemporaryFile(suffix=".ckpt", delete=False) as file:
        atexit.register(os.unlink, file.name)
        for number in itertools.count():
            file.write(part := store.get(f"part {number}"))
            store.set(f"has {number}", "")
            if not part:
                break
    return file.name


def _store(address: str, port: int, timeout: float, *, is_first: bool) -> PrefixStore:
    """Opens the table that all ranks share on the first host, before they form a group."""
    serves = is_first and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
    store = TCPStore(
        address,
        port,
        is_master=serves,
        timeout=timedelta(seconds=timeout),
        wait_for_workers=False,
        multi_tenant=True,
    )
    return PrefixStore(f"dfnets/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)


def _address_towards(host: str, port: int) -> str:
    """Returns this host's address on the route to another. Connecting by UDP sends nothing."""
    routes = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)
    family, kind, _, _, target = min(routes, key=lambda route: route[0] != socket.AF_INET)
    with socket.socket(family, kind) as probe:
        probe.connect(target)
        return str(probe.getsockname()[0])


def _is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback


def _interface_of(address: str) -> str:
    for name, held in psutil.net_if_addrs().items():
        if any(each.address.partition("%")[0] == address for each in held):
            return str(name)
    raise RuntimeError(f"no network interface has the address {address}; name one in {_INTERFACE}.")
