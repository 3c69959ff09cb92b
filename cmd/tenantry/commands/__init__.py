"""One module for each command: its flags, its help, and how it prints."""
