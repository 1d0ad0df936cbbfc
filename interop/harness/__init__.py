"""Starts brokers and clients on loopback, and checks what they deliver."""
