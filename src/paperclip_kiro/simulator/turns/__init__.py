"""Plays the steps of a scripted turn, for `acp` and `chat` alike."""
