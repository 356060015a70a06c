"""The runtime's commands, and what all four commands share."""
