"""The way into a Paperclip server: the shim, the worker behind it, and the server's API."""
