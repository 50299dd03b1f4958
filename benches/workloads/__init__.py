"""The workloads that measure currier alone, one in each module."""
