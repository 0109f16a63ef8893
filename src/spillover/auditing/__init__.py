"""An audit: a study of one target, with its own plan, statistics and report sections."""
