"""A thread that loses its processor at the worst moment must not keep the server from stopping."""

import signal

from harness import Server
from reference import SMALLEST

from tools.models.make_model import make_model
from tools.paths import BUILD


def test_a_server_stops_while_it_is_asking_grpc_for_a_call(tmp_path):
    folder = make_model(SMALLEST, tmp_path / "model")
    with Server(folder, program=BUILD / "tests" / "faults" / "plimsoll", env={"FAULT_PREEMPT": 1}) as server:
        server.wait_for_log("preempted in gRPC")
        server.send_signal(signal.SIGTERM)
        assert server.wait() == 0
