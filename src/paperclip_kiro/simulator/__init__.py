"""A scriptable stand-in for `kiro-cli`. The scenario format is in docs/simulator.md."""
