"""Has the operating system limit what Kiro can read and write. Conversations and the fence both use it."""
