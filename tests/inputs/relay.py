"""Shows what the client sends, by standing between it and a real daemon."""

import json
import socket
import threading
import time

from common import MIB
from testbed.varlink import TIMEOUT


class Relay:
    """Forwards one connection as ssh would, without its descriptors, and notes each call."""

    def __init__(self, path, daemon_socket):
        self.path = path
        self.calls = []
        self.delay = 0
        self._daemon_socket = daemon_socket

    def __enter__(self):
        self.calls.clear()
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.settimeout(TIMEOUT)
        self._listener.bind(str(self.path))
        self._listener.listen()
        threading.Thread(target=self._serve, daemon=True).start()

    def __exit__(self, *_):
        self._listener.close()
        self.path.unlink()

    def parameters(self, method):
        return [parameters for name, parameters in self.calls if name == method]

    @staticmethod
    def _receive(peer):
        message = bytearray()
        while not message.endswith(b"\0") and (piece := peer.recv(MIB)):
            message += piece
        return message

    def _serve(self):
        with self._listener.accept()[0] as client, socket.socket(socket.AF_UNIX) as daemon:
            daemon.connect(str(self._daemon_socket))
            while message := self._receive(client):
                call = json.loads(message[:-1])
                self.calls.append((call["method"].rpartition(".")[2], call["parameters"]))
                time.sleep(self.delay if call["method"].endswith("AddAux") else 0)
                daemon.sendall(message)
                client.sendall(self._receive(daemon))
