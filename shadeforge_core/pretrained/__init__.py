"""Third-party pretrained networks: their files on Hugging Face, and their layers."""
