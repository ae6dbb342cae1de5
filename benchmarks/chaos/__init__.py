"""Breaks a running deployment in seeded ways, then compares what it wrote with one uninterrupted process."""
