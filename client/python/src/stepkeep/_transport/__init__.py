"""The gRPC connection to a sidecar: addresses, credentials, resending and failover."""
