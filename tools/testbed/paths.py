"""Where the checkout, the built programs and the optional reference material are."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("AUXTRACE_BUILD", ROOT / "build")).resolve()
PROGRAMS = Path(os.environ.get("AUXTRACE_PROGRAMS", BUILD)).resolve()
"""Holds auxtrace and auxtraced: the build directory, unless an installation is under test."""
SHARED = Path(os.environ.get("AUXTRACE_SHARED", ROOT.parent / "shared")).resolve()
"""Reference traces and their tools. They are not part of the project, and may be absent."""
