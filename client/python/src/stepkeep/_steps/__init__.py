"""The life of one step: getting its ID, asking the sidecar, running its body and delivering its outcome."""
