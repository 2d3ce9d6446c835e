"""Pricing, the ledger and limits. Nothing here talks to Kiro."""
