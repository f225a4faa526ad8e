"""The host-side communicator that sets memory up. No workload data goes through it."""

import os
import secrets
import socket
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Protocol, TypeVar

from commval_workloads.errors import RankError, SetupError

T = TypeVar("T")

_SOCKET_TIMEOUT_S = 60.0
_TOKEN_BYTES = 16


class Bootstrap(Protocol):
    """Any object with these four serves: MPI, torch.distributed, or threads in a test."""

    @property
    def rank(self) -> int: ...

    @property
    def size(self) -> int: ...

    def allgather(self, value: T) -> list[T]: ...

    def barrier(self) -> None: ...


class Group(Bootstrap, Protocol):
    """A bootstrap that knows its members' world ranks, so that a timeout can name them."""

    @property
    def members(self) -> Sequence[int]: ...


def together(bootstrap: Bootstrap, action: Callable[[], T]) -> T:
    """Run a local action on every rank. If it raises a RankError on any, raise one on all.

    This keeps the ranks in step: none goes on to a call that would block on one that failed.
    """
    outcome: list[T] = []
    failure = None
    try:
        outcome.append(action())
    except RankError as error:
        failure = error
    failures = {rank: f for rank, f in enumerate(bootstrap.allgather(failure)) if f is not None}
    if not failures:
        return outcome[0]
    first = next(iter(failures.values()))
    members = getattr(bootstrap, "members", range(bootstrap.size))
    raise type(first)(str(first), first.ranks or [members[rank] for rank in failures]) from failure


def exchange_fds(bootstrap: Bootstrap, fd: int | None) -> dict[int, int]:
    """Give `fd` to every other rank of one host, and return theirs by rank.

    A rank with nothing to give passes None. The caller closes `fd` and all that it receives.
    """
    # The socket's name is visible to the whole host, so a sender also proves it knows the token.
    address, token = f"\0commval-{secrets.token_hex(16)}", secrets.token_bytes(_TOKEN_BYTES)
    with socket.socket(socket.AF_UNIX) as listener, ExitStack() as on_failure:
        listener.bind(address)
        listener.listen(bootstrap.size)
        listener.settimeout(_SOCKET_TIMEOUT_S)
        peers = dict(enumerate(bootstrap.allgather((address, token, fd is not None))))
        del peers[bootstrap.rank]
        received: dict[int, int] = {}

        def send() -> None:
            if fd is not None:
                for peer_address, peer_token, _ in peers.values():
                    _send_fd(peer_address, peer_token + bootstrap.rank.to_bytes(4), fd)

        def receive() -> None:
            while len(received) < sum(gives for _, _, gives in peers.values()):
                for rank, peer_fd in _receive_fd(listener, token).items():
                    received[rank] = peer_fd
                    on_failure.callback(os.close, peer_fd)

        together(bootstrap, send)
        together(bootstrap, receive)
        on_failure.pop_all()
    return received


def _send_fd(address: str, message: bytes, fd: int) -> None:
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(_SOCKET_TIMEOUT_S)
            connection.connect(address)
            socket.send_fds(connection, [message], [fd])
    except OSError as error:
        raise SetupError(
            f"cannot pass a POSIX file descriptor to a rank, which must be on this host: {error}"
        ) from error


def _receive_fd(listener: socket.socket, token: bytes) -> dict[int, int]:
    try:
        connection, _ = listener.accept()
        with connection:
            connection.settimeout(_SOCKET_TIMEOUT_S)
            message, fds, _, _ = socket.recv_fds(connection, _TOKEN_BYTES + 4, 1)
    except OSError as error:
        raise SetupError(f"no POSIX file descriptor came from a rank: {error}") from error
    if not secrets.compare_digest(message[:_TOKEN_BYTES], token):
        for fd in fds:
            os.close(fd)
        return {}
    if not fds:
        raise SetupError("a POSIX file descriptor was dropped: raise the limit on open files")
    return {int.from_bytes(message[_TOKEN_BYTES:]): fds[0]}
