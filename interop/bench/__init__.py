"""Measures Semel's broker beside Apache Kafka."""
