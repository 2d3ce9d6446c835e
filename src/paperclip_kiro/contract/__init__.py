"""What hosts and the adapter exchange. Models only: nothing here touches a process or a file."""
