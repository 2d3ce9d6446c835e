"""A host's Python functions, served to Kiro over MCP for the length of a run."""
