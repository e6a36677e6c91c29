"""A Ray cluster of two nodes that speaks to 127.0.0.1 alone. Prints its address, and ends with its input.

Left to itself Ray reports usage, asks cloud metadata servers where it runs, and opens a socket towards a
public DNS server to learn its own address.
"""

import os
import secrets
import sys
from unittest import mock

OFFLINE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, on any system this makes 127.0.0.1 the node's address, with no probe.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_enable_metrics_collection": "0",
    "RAY_enable_worker_prestart": "0",
    # At the usual 15, actors starve on a loaded machine.
    "RAY_worker_niceness": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_AUTH_MODE": "token",
    # Without it Ray would write one into the home folder.
    "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32),
}


def main(folder, gpus):
    os.environ.update(OFFLINE, RAY_TMPDIR=folder)
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    # A stated number of TPUs skips their detection, which asks Google's metadata server.
    node = {"node_ip_address": "127.0.0.1", "resources": {"TPU": 0}, "include_log_monitor": False}
    # Even with the dashboard and usage statistics off, its process starts and asks the metadata servers.
    with mock.patch.object(Node, "start_api_server"):
        cluster = Cluster()
        cluster.add_node(**node, include_dashboard=False, no_monitor=True)
        cluster.add_node(**node, num_gpus=gpus)
    print(cluster.address, flush=True)
    sys.stdin.read()
    cluster.shutdown()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
