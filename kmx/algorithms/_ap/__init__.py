"""The message-passing implementation shared by affinity propagation and SVD-SAP."""
