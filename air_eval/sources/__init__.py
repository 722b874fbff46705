"""From files of attention and of boxes to sources, ready to be scored."""
