"""The joiner, pctr and learner as Kafka services: each a task for the one group worker."""
