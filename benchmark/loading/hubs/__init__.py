"""Pretrained models by name, through timm and transformers. No code from a hub is ever run."""
