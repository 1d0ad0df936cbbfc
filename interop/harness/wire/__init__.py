"""Raw Kafka requests, sharing no code with Semel or with any client under test."""
