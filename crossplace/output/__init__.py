"""What the command line and the assertions read and print."""
