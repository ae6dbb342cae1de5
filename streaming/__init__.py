"""What every service shares: events, settings, features, models, the slate policy and the Kafka runtime."""
