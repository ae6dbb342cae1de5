"""Reads logs as warehouses export them, and sends them to Kafka. Start at `log.read_log` and `sending.send_log`."""
