"""`report.html`: what was found in training, and how it is shown."""
