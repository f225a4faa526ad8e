"""Runs `isolate.py PORT COMMAND...` in a network namespace that has only loopback.

The command's one way out is 127.0.0.1:PORT, which is relayed to the same address outside.
If the namespace cannot be made, the command is not run.
"""

import contextlib
import ctypes
import fcntl
import os
import socket
import struct
import sys
import threading

CLONE_NEWUSER = 0x10000000
CLONE_NEWNET = 0x40000000
SIOCSIFFLAGS = 0x8914
IFF_UP = 1


def main(port: int, command: list[str]) -> int:
    outside, inside = socket.socketpair()
    child = os.fork()
    if child == 0:
        try:
            enter_namespace()
            # A socket stays in the namespace that it was made in, whoever holds it.
            listener = socket.create_server(("127.0.0.1", port))
            socket.send_fds(inside, [b"\0"], [listener.fileno()])
            os.execvp(command[0], command)
        except OSError as error:
            print(f"cannot run {command[0]} in a network namespace: {error}", file=sys.stderr)
        os._exit(1)
    inside.close()
    for descriptor in socket.recv_fds(outside, 1, 1)[1]:
        listener = socket.socket(fileno=descriptor)
        threading.Thread(target=relay, args=(listener, port), daemon=True).start()
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def enter_namespace() -> None:
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def relay(listener: socket.socket, port: int) -> None:
    while True:
        client, _ = listener.accept()
        threading.Thread(target=join, args=(client, port), daemon=True).start()


def join(client: socket.socket, port: int) -> None:
    with (
        client,
        contextlib.suppress(OSError),
        socket.create_connection(("127.0.0.1", port)) as server,
    ):
        replies = threading.Thread(target=copy, args=(server, client), daemon=True)
        replies.start()
        copy(client, server)
        replies.join()


def copy(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2:]))
