"""Replays a log through the production processors, and judges each prediction before the models learn from it."""
