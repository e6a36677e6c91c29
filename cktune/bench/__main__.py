"""The worker process: answers calls on the connection whose descriptor is its argument."""

import sys
from multiprocessing.connection import Connection

from cktune.bench.serve import serve_bench

if __name__ == "__main__":
    serve_bench(Connection(int(sys.argv[1])))
