"""Measures Semel beside Kafka Streams and Flink."""
