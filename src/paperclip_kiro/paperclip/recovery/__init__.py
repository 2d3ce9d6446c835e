"""What keeps a failure from stranding a task."""
