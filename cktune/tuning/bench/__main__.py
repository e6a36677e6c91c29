"""The worker process: answers calls on the connection whose descriptor is its argument."""

import sys
import traceback
from multiprocessing.connection import Connection

from cktune.model.errors import CktuneError, InputError
from cktune.tuning.bench.bench import Bench


def serve(connection: Connection) -> None:
    bench = Bench()
    while True:
        try:
            method, arguments = connection.recv()
            connection.send(getattr(bench, method)(*arguments))
        except (EOFError, ConnectionError):
            return
        except CktuneError as error:
            connection.send(error)
        except Exception as error:
            # Most likely an operator's own inputs or reference, so say where.
            place = traceback.extract_tb(error.__traceback__)[-1]
            connection.send(InputError(f"{type(error).__name__} at {place.filename}:{place.lineno}: {error}"))


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
