"""Ranks a feed and learns online which slates keep people reading and coming back."""
