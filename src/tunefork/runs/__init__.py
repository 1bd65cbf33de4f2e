"""What a run keeps on disk: its folder, record, lock, own files, checksums and journal."""
