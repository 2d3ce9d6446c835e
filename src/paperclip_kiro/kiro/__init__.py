"""Everything that talks to kiro-cli."""
