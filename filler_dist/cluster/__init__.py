"""Clients, workers and tasks: the only place that knows `distributed`."""
