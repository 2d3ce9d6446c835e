"""The dashboard widget and the Kiro page: a Paperclip plugin whose figures come from Python."""
