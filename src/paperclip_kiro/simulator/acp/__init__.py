"""`kiro-cli acp`: sessions and turns over JSON-RPC on stdio."""
