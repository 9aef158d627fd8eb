"""Zero-copy readers of files, zip archives and .npy arrays."""
