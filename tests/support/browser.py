"""Drives headless Chromium through the DevTools protocol, on a pipe."""

import base64
import json
import os
import signal
import socket
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from testbed.daemon import wait_until
from testbed.varlink import TIMEOUT, Json

_FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    # No name resolves, so a page that works here works offline.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


class Browser:
    """One page. `complaints` collects its uncaught errors, breaches of policy and dialogs."""

    def __init__(self, program: str) -> None:
        self.complaints: list[Json] = []
        self._profile = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(TIMEOUT)
        self._received = b""
        self._count = 0
        self._session: Json = {}
        flags = [*_FLAGS, f"--user-data-dir={self._profile.name}"]
        if os.geteuid() == 0:
            flags.append("--no-sandbox")
        with theirs:
            self._process = subprocess.Popen(
                [
                    "sh",
                    "-c",
                    'exec "$@" 3<&0 4>&0 </dev/null >/dev/null 2>&1',
                    "sh",
                    program,
                    *flags,
                ],
                stdin=theirs.fileno(),
                start_new_session=True,
            )
        page = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **page)
        for domain in "Runtime", "Page", "Log":
            self.call(f"{domain}.enable")
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)
        self.resize(1280, 800)

    def close(self) -> None:
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._socket.close()
        self._profile.cleanup()

    def call(self, method: str, /, **parameters: Any) -> Json:
        self._count += 1
        call = {"id": self._count, "method": method, "params": parameters} | self._session
        self._socket.sendall(json.dumps(call).encode() + b"\0")
        while (message := self._receive()).get("id") != self._count:
            self._note(message)
        assert "error" not in message, message
        result: Json = message["result"]
        return result

    def _receive(self) -> Json:
        while b"\0" not in self._received:
            data = self._socket.recv(1 << 20)
            assert data, "Chromium has exited"
            self._received += data
        text, _, self._received = self._received.partition(b"\0")
        message: Json = json.loads(text)
        return message

    def _note(self, event: Json) -> None:
        assert event.get("method") != "Page.javascriptDialogOpening", event
        source = event.get("params", {}).get("entry", {}).get("source")
        if event.get("method") == "Runtime.exceptionThrown" or source in ("security", "javascript"):
            self.complaints.append(event)

    def resize(self, width: int, height: int) -> None:
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)

    def visit(self, url: str, scheme: str = "light") -> None:
        """Opens a page with animation off, so that elements stay where they are measured."""
        media = {"prefers-color-scheme": scheme, "prefers-reduced-motion": "reduce"}
        features = [{"name": name, "value": value} for name, value in media.items()]
        self.call("Emulation.setEmulatedMedia", features=features)
        self.call("Page.navigate", url=url)

    def evaluate(self, expression: str) -> Any:
        result = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in result, result
        return result["result"].get("value")

    def each(self, selector: str, value: str = "e.innerText") -> list[Any]:
        """The value for each element `e` that matches and is displayed."""
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return list(self.evaluate(f"{found}.filter(e => e.checkVisibility()).map(e => {value})"))

    def await_text(self, selector: str, text: str) -> None:
        wait_until(lambda: any(text in each for each in self.each(selector)), f"{text!r} is shown")

    def point(self, selector: str, text: str = "") -> Json:
        """Moves the mouse to the first such element that holds the text."""
        self.await_text(selector, text)
        boxes = self.each(selector, "[e.innerText, e.getBoundingClientRect().toJSON()]")
        box = next(box for content, box in boxes if text in content)
        place = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        self.call("Input.dispatchMouseEvent", type="mouseMoved", **place)
        return place

    def click(self, selector: str, text: str = "") -> None:
        place = self.point(selector, text)
        for action in "mousePressed", "mouseReleased":
            self.call("Input.dispatchMouseEvent", type=action, button="left", clickCount=1, **place)

    def press(self, *keys: str) -> None:
        for key in keys:
            text = key if len(key) == 1 else {"Enter": "\r"}.get(key, "")
            self.call("Input.dispatchKeyEvent", type="keyDown", key=key, text=text)
            self.call("Input.dispatchKeyEvent", type="keyUp", key=key)

    def select(self, selector: str, value: str) -> None:
        change = "e.dispatchEvent(new Event('change', {bubbles: true}))"
        assert self.each(selector, f"(e.value = {json.dumps(value)}, {change})")

    def screenshot(self, path: Path) -> None:
        path.write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))
