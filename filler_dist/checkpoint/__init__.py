"""What lets a job outlive its processes: a lease, a journal, and the input's fingerprint."""
