"""SSH by paramiko, behaving as the user's own `ssh` does."""
