"""Everything between the processors and Kafka: the embedded broker, topics, senders, readers and the group worker."""
