"""What a library does to an image before its network sees it."""
