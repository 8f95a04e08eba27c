"""Runs a Ray cluster of two nodes on loopback, until its input closes. Prints its address, and
then obeys each line: a JSON object of arguments deploys the server, and prints its port."""

import json
import socket
import sys
from unittest import mock

import ray
from ray import serve
from ray._private.accelerators import get_all_accelerator_resource_names
from ray._private.node import Node
from ray.cluster_utils import Cluster

from surefoot.server.ray import build

# A count that is given is not looked for, which for some accelerators asks a cloud's metadata.
NODE = {
    "num_cpus": 1,
    "num_gpus": 0,
    "resources": dict.fromkeys(get_all_accelerator_resource_names() - {"GPU"}, 0),
    "object_store_memory": 80 << 20,
    "node_ip_address": "127.0.0.1",
    "dashboard_agent_listen_port": 0,
}


def deploy(arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    serve.start(proxy_location="HeadOnly", http_options={"host": "127.0.0.1", "port": port})
    serve.run(build(arguments))
    return port


def main(folder):
    cluster = Cluster()
    try:
        # Even with the dashboard and statistics off, that process calls Ray's makers, and asks
        # each cloud's metadata service where it is.
        with mock.patch.object(Node, "start_api_server"):
            cluster.add_node(**NODE, include_dashboard=False, temp_dir=folder)
        cluster.add_node(**NODE)
        print(cluster.address, flush=True)
        for line in sys.stdin:
            ray.init(cluster.address, log_to_driver=False)
            print(deploy(json.loads(line)), flush=True)
    finally:
        ray.shutdown()
        cluster.shutdown()


if __name__ == "__main__":
    main(sys.argv[1])
