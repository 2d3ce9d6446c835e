"""Kiro as a model provider inside the pi coding agent."""
