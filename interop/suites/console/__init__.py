"""The console in a browser, and the metrics in Prometheus's checker."""
