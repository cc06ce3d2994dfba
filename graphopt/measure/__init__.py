"""What looks at a running model: the worker process, probes, the stopwatch, and quality."""
