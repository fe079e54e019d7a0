"""What tests and tools share: a real daemon, a Varlink client, and ways to run the programs."""
