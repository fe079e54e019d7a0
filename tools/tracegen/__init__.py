"""Writes CoreSight trace with known answers: see docs/scenarios.md and docs/recorder.md."""
