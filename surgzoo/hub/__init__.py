"""Hugging Face Hub client: addresses, downloads, search and error translation."""
