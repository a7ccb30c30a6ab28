"""What a job tells its user, as data and as text."""
