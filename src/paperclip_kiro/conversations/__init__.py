"""Named Kiro conversations that another agent delegates to. Only `server` imports the MCP SDK."""
