"""Measures Semel beside Kafka Streams, Flink and differential dataflow."""
