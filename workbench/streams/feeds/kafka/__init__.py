"""The read_kafka and write_kafka boxes."""
