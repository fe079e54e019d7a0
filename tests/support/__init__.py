"""Helpers that the tests of several folders share. Those that tools use too are in testbed."""
