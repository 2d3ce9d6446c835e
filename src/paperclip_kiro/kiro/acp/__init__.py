"""The ACP lane: `kiro-cli acp`, on either engine."""
