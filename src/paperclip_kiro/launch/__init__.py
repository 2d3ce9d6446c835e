"""What Kiro is started with: folder, environment, profile, MCP servers, skills and prompt."""
