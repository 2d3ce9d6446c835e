"""One call of `execute`: one prompt to Kiro, one result to the host."""
