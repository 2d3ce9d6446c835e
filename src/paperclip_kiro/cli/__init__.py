"""The `paperclip-kiro` command."""
