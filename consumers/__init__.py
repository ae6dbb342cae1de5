"""What learns from the log: the joiner, the click model, the Q learner, and the same three in one process."""
