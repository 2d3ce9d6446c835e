"""A host's functions, served to Kiro over MCP for the length of a session."""
