"""Fixtures for the tests of exports."""

import pytest

from support.exports import exporter


@pytest.fixture
def export(auxtrace, tmp_path):
    return exporter(auxtrace, tmp_path)
