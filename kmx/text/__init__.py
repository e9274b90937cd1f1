"""Sentence embeddings from a pretrained model, and the keywords of groups of texts."""
