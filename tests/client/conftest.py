"""Fixtures for the tests of the client."""

import pytest

from support.running import Web


@pytest.fixture
def web(auxtrace_path, daemon):
    with Web(auxtrace_path, "--socket", daemon.socket) as web:
        yield web
