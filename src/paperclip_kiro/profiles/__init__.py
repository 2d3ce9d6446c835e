"""Kiro agent profiles: read a source, compose ours, translate it for the engine, write and sweep."""
