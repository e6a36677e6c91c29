"""The worker process: answers calls on the connection whose descriptor is its argument."""

import sys
from multiprocessing.connection import Connection

from cktune.bench.serve import serve
from cktune.bench.server import BenchServer

if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])), BenchServer())
