"""From a run's events to its log: redacted, bounded, and in one of two formats."""
