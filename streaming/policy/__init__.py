"""Chooses slates: arms, exploration, candidates and the ranker that joins them."""
