"""The CLI lane: `kiro-cli chat --no-interactive`."""
