"""`kiro-cli chat`: one headless turn, or a listing."""
