"""What a bug report needs: a bundle to send, and a check of the real Kiro."""
