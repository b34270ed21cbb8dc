"""PySpark's worker daemon, for `spark.python.daemon.module`, with workers that exit quietly."""

import os
import socket

from pyspark import daemon

_serve = daemon.worker


def _worker(sock: socket.socket, authenticated: bool) -> int:
    # When Spark stops, a worker may still read or write the socket that Spark has closed.
    try:
        return _serve(sock, authenticated)
    except OSError, EOFError:
        os._exit(1)  # As the daemon would, but before the socket's buffer is flushed again.


if __name__ == "__main__":
    daemon.worker = _worker
    daemon.manager()
