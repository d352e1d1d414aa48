"""Image sources, image and video codecs, and drawing."""
