"""The commands and their options. Each imports its work when it is called, which keeps `--help` quick."""
