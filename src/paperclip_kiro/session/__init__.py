"""A session with Kiro: the one core that every host runs on."""
