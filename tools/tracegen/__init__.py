"""Writes CoreSight trace with known answers: see docs/development.md."""
