"""The steps of the outbox's table."""
