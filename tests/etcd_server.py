"""A real etcd that a test can stop and start."""

import socket

from federation.runtime.programs import start_program
from federation.store.supervised import single_member_flags
from testbed.ports import LOOPBACK, free_port
from testbed.waiting import wait_for


class EtcdServer:
    def __init__(self, directory, scheme="http"):
        directory.mkdir()
        self.directory = directory
        self.port = free_port()
        self.url = f"{scheme}://{LOOPBACK}:{self.port}"
        self.peer_url = f"http://{LOOPBACK}:{free_port()}"
        self.flags = single_member_flags(self.url, self.peer_url)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.process.kill()

    def start(self):
        self.process = start_program("etcd", self.flags, self.directory)
        wait_for("etcd", self._listens)

    def _listens(self):
        self.process.require_alive()
        with socket.socket() as probe:
            return probe.connect_ex((LOOPBACK, self.port)) == 0
